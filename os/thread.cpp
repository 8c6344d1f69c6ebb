#include "os/thread.hpp"

#include <dlfcn.h>
#include <sched.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "os/error.hpp"

namespace softhca::os {
namespace {

// These are looked up when we are loaded, since dlvsym takes the loader's lock. Either may be null.

/// The minimum includes the program's thread-local variables, which glibc puts on each stack.
const auto least_stack_size = reinterpret_cast<std::size_t (*)(const pthread_attr_t*)>(
    dlvsym(RTLD_DEFAULT, "__pthread_get_minstack", "GLIBC_PRIVATE"));
/// glibc counts the living threads here, and the one that takes the count to 0 calls exit.
auto* const thread_count =
    static_cast<unsigned*>(dlvsym(RTLD_DEFAULT, "__nptl_nthreads", "GLIBC_PRIVATE"));

bool has_no_counted_thread() {
    return thread_count != nullptr && std::atomic_ref(*thread_count) == 0;
}

/// Runs when an uncounted thread ends, just before glibc decrements the count for it.
void count_this_thread_again(void* /*value*/) {
    const std::atomic_ref count(*thread_count);
    // If the count is 0, another thread is already in exit. Adding 2 keeps this one from calling
    // it.
    for (unsigned old = count; !count.compare_exchange_weak(old, old == 0 ? 2 : old + 1);) continue;
}

/// glibc allocates a loaded library's thread-local variables on first use, and ends the process if
/// it cannot. So a new thread first checks that there is memory, and then uses one at once.
bool allocate_thread_locals() {
    void* volatile probe = std::malloc(2048);
    if (probe == nullptr) return false;
    std::free(probe);
    static constinit thread_local volatile bool is_allocated = false;
    is_allocated = true;
    return is_allocated;
}

}  // namespace

bool uncount_this_thread() {
    static pthread_key_t ending;
    static const bool has_key = pthread_key_create(&ending, count_this_thread_again) == 0;
    if (thread_count == nullptr || !has_key || pthread_setspecific(ending, &ending) != 0)
        return false;
    return --std::atomic_ref(*thread_count) == 0;
}

Thread::Thread(const char* name, std::function<void()> body)
    : body_(std::move(body)), is_process_exiting_(has_no_counted_thread()) {
    const auto run = [](void* self) -> void* {
        Thread& thread = *static_cast<Thread*>(self);
        const auto own_body = std::move(thread.body_);  // a detached one outlives `thread`
        // If a thread of ours started this one, the program's last thread may have ended meanwhile.
        const bool is_last = uncount_this_thread() && !thread.is_process_exiting_;
        const bool can_work = thread.has_memory_ = allocate_thread_locals();
        sem_post(&thread.started_);
        if (is_last) std::exit(EXIT_SUCCESS);
        if (can_work) own_body();
        return nullptr;
    };
    sem_init(&started_, 0, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    // The default follows `ulimit -s`, and may be too small to work in or too large to map.
    constexpr std::size_t working_room = 2 << 20;
    if (least_stack_size != nullptr)
        pthread_attr_setstacksize(&attributes, least_stack_size(&attributes) + working_room);
    sigset_t all;
    sigset_t saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pthread_t handle{};
    const int error = pthread_create(&handle, &attributes, run, this);
    pthread_sigmask(SIG_SETMASK, &saved, nullptr);
    pthread_attr_destroy(&attributes);
    errno = error;
    check(-error, "cannot start a thread (see `ulimit -u`, `-v`, `-d` and `-l`)");
    pthread_setname_np(handle, name);
    handle_ = handle;

    // We wait for the thread to start. A sanitizer allocates then, and a fork at that moment would
    // leave the allocator locked in the child.
    const NoCancellation no_cancellation;
    while (sem_wait(&started_) != 0) continue;  // interrupted
    if (has_memory_) return;
    pthread_join(handle, nullptr);
    throw Error(ENOMEM, "cannot start a thread: out of memory");
}

Thread::~Thread() {
    if (handle_) pthread_join(*handle_, nullptr);
}

}  // namespace softhca::os
