#include "os/unix_socket.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "os/error.hpp"
#include "os/no_cancellation.hpp"

/// This is glibc's other name for clone. ThreadSanitizer would mistake a call of clone for a fork.
// NOLINTNEXTLINE(bugprone-reserved-identifier): glibc chose the name
extern "C" int __clone(int (*body)(void*), void* stack, int flags, void* argument, ...);

namespace softhca::os {
namespace {

/// Runs `task` in a child that shares our memory, as after vfork, and waits for it. The child may
/// change its working folder and close its copies of our descriptors. It sends no SIGCHLD, and the
/// program's calls of wait() do not see it.
///
/// The task may make only system calls. It returns 0 or an errno, which this function passes on.
int run_in_child(std::function<int()> task) {
    const auto stack = std::make_unique_for_overwrite<std::array<std::max_align_t, 2048>>();
    const auto body = [](void* own) { return (*static_cast<std::function<int()>*>(own))(); };
    const NoCancellation no_cancellation;
    sigset_t all;
    sigset_t saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);  // or the child could run the program's handlers
    const pid_t child = __clone(body, stack->data() + stack->size(), CLONE_VM | CLONE_VFORK, &task);
    int status = 0;
    const int error = child < 0 || waitpid(child, &status, __WALL) < 0 ? errno : 0;
    pthread_sigmask(SIG_SETMASK, &saved, nullptr);
    if (error != 0) return error;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}

/// Calls bind or connect, for a name within a folder. Returns 0 or the errno.
int bind_or_connect(long call, const Descriptor& socket, const Descriptor& folder,
                    std::string_view name) {
    // An address is a path, and these calls have no variant that takes an open folder.
    const std::string link = text("/proc/thread-self/fd/", folder.get(), '/');
    const bool has_link = faccessat(AT_FDCWD, link.c_str(), F_OK, 0) == 0 || errno != ENOENT;
    sockaddr_un address{AF_UNIX, {}};
    text(has_link ? link : "", name).copy(address.sun_path, sizeof address.sun_path - 1);
    const auto make_call = [&] {
        return syscall(call, socket.get(), &address, sizeof address) < 0 ? errno : 0;
    };
    if (has_link) return make_call();
    // There is no /proc after chroot. We may not change the program's working folder, so a child
    // changes its own.
    return run_in_child([&] { return fchdir(folder.get()) < 0 ? errno : make_call(); });
}

Descriptor message_socket() {
    return Descriptor(check(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
                            "cannot create a socket"));
}

/// A message header with room for one descriptor.
struct MessageHeader {
    MessageHeader(void* data, std::size_t size) : part{data, size} {}

    iovec part;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr raw{nullptr, 0, &part, 1, control.data(), control.size(), 0};
};

}  // namespace

Descriptor listen_in(const Descriptor& folder, std::string_view name) {
    Descriptor listener = message_socket();
    const std::string file(name);
    unlinkat(folder.get(), file.c_str(), 0);
    errno = bind_or_connect(SYS_bind, listener, folder, name);
    check(-errno, "cannot create socket ", name);
    check(fchmodat(folder.get(), file.c_str(), 0666, 0), "cannot open up socket ", name);
    check(listen(listener.get(), SOMAXCONN), "cannot listen on socket ", name);
    return listener;
}

Descriptor connect_in(const Descriptor& folder, std::string_view name) {
    Descriptor connection = message_socket();
    errno = bind_or_connect(SYS_connect, connection, folder, name);
    if (errno == ENOENT || errno == ECONNREFUSED) return {};
    check(-errno, "cannot connect to socket ", name);
    return connection;
}

Descriptor accept_from(const Descriptor& listener) {
    const int number = accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (number < 0 && (errno == EAGAIN || errno == ECONNABORTED)) return {};
    return Descriptor(check(number, "cannot accept a connection"));
}

void refuse_waiting(const Descriptor& listener) {
    // Accepting takes a free descriptor. A child can close one of its own copies, which the program
    // does not notice and no other thread can take.
    run_in_child([&] {
        const int number = listener.get() == 0 ? 1 : 0;
        for (int refused = 0; refused <= SOMAXCONN; ++refused) {
            syscall(SYS_close, number);
            if (syscall(SYS_accept4, listener.get(), nullptr, nullptr, 0) < 0) break;
        }
        return 0;
    });
}

Transfer send_message(int socket, std::span<const std::uint8_t> message, int attachment) {
    MessageHeader header(const_cast<std::uint8_t*>(message.data()), message.size());
    if (attachment >= 0) {
        cmsghdr* rights = CMSG_FIRSTHDR(&header.raw);
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(sizeof attachment);
        std::memcpy(CMSG_DATA(rights), &attachment, sizeof attachment);
    } else {
        header.raw.msg_controllen = 0;
    }
    if (sendmsg(socket, &header.raw, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0) return Transfer::done;
    return errno == EAGAIN ? Transfer::would_block : Transfer::closed;
}

Received receive_message(int socket, std::span<std::uint8_t> buffer) {
    MessageHeader header(buffer.data(), buffer.size());
    constexpr int flags = MSG_CMSG_CLOEXEC | MSG_DONTWAIT | MSG_TRUNC;
    ssize_t size = recvmsg(socket, &header.raw, flags);
    // A peer that left without reading is reported once, ahead of the messages that it did send.
    if (size < 0 && errno == ECONNRESET) size = recvmsg(socket, &header.raw, flags);
    if (size < 0) return {errno == EAGAIN ? Transfer::would_block : Transfer::closed};

    Received received{size > 0 ? Transfer::done : Transfer::closed, static_cast<std::size_t>(size)};
    const cmsghdr* rights = CMSG_FIRSTHDR(&header.raw);
    if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
        std::vector<int> numbers((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        std::memcpy(numbers.data(), CMSG_DATA(rights), numbers.size() * sizeof(int));
        for (const int number : numbers) received.attachment = Descriptor(number);
    }
    return received;
}

}  // namespace softhca::os
