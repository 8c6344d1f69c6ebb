// A verbs program with awkward habits. Its first argument picks one, and it prints "done".
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <string>
#include <thread>

#include "connection.hpp"

/// Where the debugger stops the program.
extern "C" [[gnu::noinline]] void stopping_place() {}

namespace {

constexpr unsigned messages = 64;

struct Link {
    End a = open_end();
    End b = open_end();
    unsigned sent = 0;  ///< nothing but the messages orders the threads' use of this

    Link() {
        connect_end(a, b.qp->qp_num);
        connect_end(b, a.qp->qp_num);
    }
    ~Link() {
        close_end(a);
        close_end(b);
    }
};

/// Answers each message with the next one.
void* answer(void* argument) {
    Link& link = *static_cast<Link*>(argument);
    for (unsigned round = 0; round < messages; ++round) {
        const bool sleeps = (round & 2) != 0;
        await_success(link.b, sleeps);
        check_message(link.b, link.sent);
        write_message(link.b, ++link.sent);
        post_send(link.b);
        await_success(link.b, sleeps);
        post_receive(link.b);
    }
    return nullptr;
}

/// Plays ping-pong with a second thread, and calls `meanwhile` with each message under way.
void converse(void (*meanwhile)() = [] {}) {
    Link link;
    post_receive(link.b);
    pthread_t thread{};
    REQUIRE(pthread_create(&thread, nullptr, answer, &link) == 0);
    for (unsigned round = 0; round < messages; ++round) {
        const bool sleeps = (round & 4) != 0;
        write_message(link.a, ++link.sent);
        post_send(link.a, round % 2 == 0 ? nullptr : link.b.mr);
        meanwhile();
        await_success(link.a, sleeps);
        post_receive(link.a);
        await_success(link.a, sleeps);
        check_message(link.a, link.sent);
    }
    REQUIRE(pthread_join(thread, nullptr) == 0);
}

/// The provider's thread then leaves most of the work to the caller.
void poll_for_a_while(const End& end) {
    const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(10);
    for (ibv_wc completion; std::chrono::steady_clock::now() < until;)
        REQUIRE(ibv_poll_cq(end.cq, 1, &completion) == 0);
}

/// ThreadSanitizer remembers an access for longer than the stack that made it. Here one thread's
/// calls move a message, and that thread has done much else by the time another uses the buffers.
void use_buffers_much_later(const Link& link, void (*send)(const End&)) {
    std::atomic<bool> has_moved_on = false;
    write_message(link.a, 1);
    post_receive(link.b);
    std::thread mover([&] {
        poll_for_a_while(link.b);
        send(link.a);
        await_success(link.b, false);
        for (char& other : std::string(200'000, 0)) other = 1;
        has_moved_on.store(true, std::memory_order_relaxed);
    });
    while (!has_moved_on.load(std::memory_order_relaxed)) usleep(1000);
    await_success(link.a, false);
    write_message(link.a, 2);
    write_message(link.b, 2);
    mover.join();
}

void send_inline(const End& end) {
    ibv_sge entry{reinterpret_cast<std::uintptr_t>(end.buffer), inline_size};
    ibv_send_wr request{.sg_list = &entry,
                        .num_sge = 1,
                        .opcode = IBV_WR_SEND,
                        .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE};
    ibv_send_wr* bad = nullptr;
    REQUIRE(ibv_post_send(end.qp, &request, &bad) == 0);
}

void use_buffers_much_later() {
    for (const Link& link : std::array<Link, 8>())
        use_buffers_much_later(link, [](const End& end) { post_send(end); });
    use_buffers_much_later(Link(), send_inline);
}

/// A thread learns of what the main thread has written only by an event, of each kind in turn.
void hand_over_by_events() {
    const Link link;
    unsigned handed_over = 0;
    post_receive(link.b);
    post_send(link.a);
    std::thread reader([&] {
        ibv_cq* cq = nullptr;
        void* context = nullptr;
        REQUIRE(VERB(ibv_get_cq_event)(link.b.channel, &cq, &context) == 0);
        REQUIRE(handed_over == 1);
        VERB(ibv_ack_cq_events)(cq, 1);
    });
    handed_over = 1;
    REQUIRE(ibv_req_notify_cq(link.b.cq, 0) == 0);
    reader.join();

    reader = std::thread([&] {
        ibv_async_event event;
        REQUIRE(VERB(ibv_get_async_event)(link.a.context, &event) == 0);
        REQUIRE(event.event_type == IBV_EVENT_SQ_DRAINED && handed_over == 2);
        VERB(ibv_ack_async_event)(&event);
    });
    handed_over = 2;
    ibv_qp_attr drain{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    REQUIRE(VERB(ibv_modify_qp)(link.a.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
    reader.join();
}

/// Benchmarks send memory that they have never written, and so does any struct with padding.
void send_undefined_bytes() {
    const Link link;
    post_receive(link.b);
    post_send(link.a);
    await_success(link.a, false);  // first, since the receive would wait for ever if it failed
    await_success(link.b, false);
}

/// A real fault: two threads write a variable, with a device open.
void race() {
    static Link link;
    const auto count = [](void*) -> void* {
        ++link.sent;
        return nullptr;
    };
    pthread_t thread{};
    REQUIRE(pthread_create(&thread, nullptr, count, nullptr) == 0);
    usleep(100'000);
    count(nullptr);
    REQUIRE(pthread_join(thread, nullptr) == 0);
}

/// The same fault, with verbs between the two writes that give the threads no order.
void race_across_verbs() {
    static Link link;
    const auto call_verbs = [](const End& end) {
        ibv_pd* pd = VERB(ibv_alloc_pd)(end.context);
        ibv_ah_attr path{.grh = {.sgid_index = 1}, .is_global = 1, .port_num = 1};
        REQUIRE(VERB(ibv_query_gid)(end.context, 1, 1, &path.grh.dgid) == 0);
        REQUIRE(VERB(ibv_destroy_ah)(VERB(ibv_create_ah)(pd, &path)) == 0);
        REQUIRE(VERB(ibv_dereg_mr)(VERB(ibv_reg_mr)(pd, end.buffer, message_size, 0)) == 0);
        REQUIRE(VERB(ibv_dealloc_pd)(pd) == 0);
    };
    std::atomic<bool> has_called = false;
    std::thread first([&] {
        ++link.sent;
        call_verbs(link.a);
        has_called.store(true, std::memory_order_relaxed);
    });
    while (!has_called.load(std::memory_order_relaxed)) usleep(1000);
    call_verbs(link.b);
    ++link.sent;
    first.join();
}

/// Registers `memory`, calls `lose`, and checks that the region has kept its contents.
template <typename Lose>
void keep_registered(const Link& link, void* memory, Lose lose) {
    End stale = link.a;
    stale.buffer = static_cast<std::uint8_t*>(memory);
    stale.mr = VERB(ibv_reg_mr)(stale.pd, memory, message_size, IBV_ACCESS_LOCAL_WRITE);
    REQUIRE(stale.mr);
    write_message(stale, 7);
    lose();
    post_receive(link.b);
    post_send(stale);
    await_success(link.b, false);
    await_success(stale, false);
    check_message(link.b, 7);

    write_message(link.b, 8);
    post_receive(stale);
    post_send(link.b);
    await_success(stale, false);
    await_success(link.b, false);
    REQUIRE(VERB(ibv_dereg_mr)(stale.mr) == 0);
}

void lose_registered_memory() {
    const Link link;
    const auto map = [](void* at) {
        return mmap(at, message_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    };
    void* memory = map(nullptr);
    keep_registered(link, memory, [&] {
        munmap(memory, message_size);
        memory = map(memory);
    });
    REQUIRE(static_cast<char*>(memory)[message_size / 2] == 0);
    keep_registered(link, memory, [&] { madvise(memory, message_size, MADV_DONTNEED); });
    REQUIRE(static_cast<char*>(memory)[message_size / 2] == 0);
    keep_registered(link, memory, [&] { mprotect(memory, message_size, PROT_NONE); });

    // Every allocator gives such a block back to the kernel, at once or when it is asked to.
    constexpr std::size_t large = 64 << 20;
    char* block = static_cast<char*>(std::malloc(large));
    keep_registered(link, block + large / 2, [&] {
        std::free(block);
        using Release = void (*)();
        if (void* release = dlsym(RTLD_DEFAULT, "MallocExtension_ReleaseFreeMemory"))
            reinterpret_cast<Release>(release)();
    });
}

/// glibc leaves the descriptor of such a stream uninitialised.
void rewind_a_stream_in_memory() {
    char* text = nullptr;
    std::size_t size = 0;
    FILE* stream = open_memstream(&text, &size);
    REQUIRE(stream != nullptr && std::fseek(stream, 0, SEEK_SET) == 0 && std::fclose(stream) == 0);
    std::free(text);
}

/// Open MPI, UCX and libfabric patch what they find this way, to see the calls inside free() too.
void look_up_memory_calls() {
    const auto is_libcs = [](void* function) {
        Dl_info found{};
        return dladdr(function, &found) != 0 && std::strstr(found.dli_fname, "/libc.so") != nullptr;
    };
    for (const char* name :
         {"mmap", "munmap", "mremap", "madvise", "shmat", "shmdt", "brk", "sbrk"}) {
        REQUIRE(is_libcs(dlsym(RTLD_DEFAULT, name)));
        REQUIRE(is_libcs(dlsym(RTLD_NEXT, name)));
    }
}

/// They may do so in a constructor that runs before the shim's.
void look_up_early(int count, char** arguments, char** /*environment*/) {
    if (count == 2 && std::strcmp(arguments[1], "look-up") == 0) look_up_memory_calls();
}
[[gnu::section(".preinit_array"), gnu::used]] const auto run_first = &look_up_early;

int descriptors_of_a_command() {
    FILE* listing = popen("ls /proc/self/fd", "r");
    REQUIRE(listing);
    int count = 0;
    for (int letter = 0; (letter = std::fgetc(listing)) != EOF;) count += letter == '\n' ? 1 : 0;
    REQUIRE(pclose(listing) == 0);
    return count;
}

void run_commands() {
    static const int without_a_device = descriptors_of_a_command();
    converse([] {
        const int status = std::system("exit 3");
        REQUIRE(WIFEXITED(status) && WEXITSTATUS(status) == 3);
        REQUIRE(descriptors_of_a_command() == without_a_device);
    });
}

/// To the process at the other end of `socket`, with a retry budget of a fifth of a second.
End connect_over(int socket) {
    const End end = open_end();
    std::uint32_t peer = 0;
    REQUIRE(write(socket, &end.qp->qp_num, sizeof peer) == sizeof peer);
    REQUIRE(read(socket, &peer, sizeof peer) == sizeof peer);
    connect_end(end, peer, 2);
    return end;
}

/// The debugger reads `fifo` at the breakpoint, so the peer stands still while we hold it open.
void send_to_stopped_peer(const End& end, const char* fifo, int seconds) {
    const int hold = open(fifo, O_WRONLY);
    REQUIRE(hold >= 0);
    write_message(end, 1);
    post_send(end);
    sleep(seconds);
    ibv_wc completion;
    REQUIRE(ibv_poll_cq(end.cq, 1, &completion) == 0);
    close(hold);
    await_success(end, true);
}

void be_debugged(const char* fifo, int seconds) {
    int sockets[2];  // NOLINT(modernize-avoid-c-arrays)
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
    const pid_t sender = fork();
    if (sender == 0) {
        send_to_stopped_peer(connect_over(sockets[0]), fifo, seconds);
        std::exit(0);
    }
    const End end = connect_over(sockets[1]);
    post_receive(end);
    stopping_place();
    int status = -1;
    REQUIRE(waitpid(sender, &status, 0) == sender && status == 0);
    await_success(end, true);
    check_message(end, 1);
    close_end(end);
}

#ifdef LOADS_VERBS_LATE
void load_twice() {
    REQUIRE(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD) == nullptr);
    for (int time = 0; time < 2; ++time) {
        verbs_library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
        REQUIRE(verbs_library);
        converse();
        REQUIRE(dlclose(verbs_library) == 0);
    }
}
#endif

}  // namespace

int main(int count, char** arguments) {
    const auto wants = [&](const char* habit, int operands = 0) {
        return count == 2 + operands && std::strcmp(arguments[1], habit) == 0;
    };
    if (wants("threads")) {
        converse();
        send_undefined_bytes();
        rewind_a_stream_in_memory();
    } else if (wants("much-later")) {
        use_buffers_much_later();
    } else if (wants("events")) {
        hand_over_by_events();
    } else if (wants("race")) {
        race();
    } else if (wants("race-across-verbs")) {
        race_across_verbs();
    } else if (wants("lose-memory")) {
        lose_registered_memory();
    } else if (wants("look-up")) {
        look_up_memory_calls();
    } else if (wants("commands")) {
        run_commands();
    } else if (wants("debugged", 2)) {
        be_debugged(arguments[2], std::stoi(arguments[3]));
#ifdef LOADS_VERBS_LATE
    } else if (wants("load-twice")) {
        load_twice();
#endif
    } else {
        std::fputs(
            "Usage: host threads | much-later | events | race | race-across-verbs | lose-memory | "
            "look-up | commands | debugged FIFO SECONDS | load-twice\n",
            stderr);
        return 2;
    }
    std::puts("done");
}
