// Allocations are counted by replacing malloc. System calls are counted by a seccomp filter, which
// holds each call until a thread outside the filter has seen it, and slows nothing else.

#include "tools/bench/worker/counting.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <thread>

namespace softhca::bench {
namespace {

CostCounters* active_counters = nullptr;

void count_one(std::atomic<std::uint64_t> CostCounters::*counter) {
    if (active_counters != nullptr)
        (active_counters->*counter).fetch_add(1, std::memory_order_relaxed);
}

/// A yield that the filter delays looks like a busy core, which causes more yields. Those that come
/// through libc are therefore counted there, and carry this argument to pass the filter.
constexpr std::uint32_t counted_already = 0x59454c44;

/// Returns the descriptor on which calls are reported, or -1.
int install_filter() {
    constexpr std::uint32_t first_argument =
        offsetof(seccomp_data, args) + (std::endian::native == std::endian::big ? 4 : 0);
    std::array<sock_filter, 6> rules{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_yield, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, first_argument),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, counted_already, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    }};
    const sock_fprog program{rules.size(), rules.data()};
    // The second flag does nothing here, but a kernel that knows it can also let a call continue.
    constexpr unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return static_cast<int>(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program));
}

[[noreturn]] void count_calls(int listener) {
    for (;;) {
        seccomp_notif call{};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
        count_one(&CostCounters::system_calls);
        seccomp_notif_resp response{.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    }
}

}  // namespace

void start_counting(CostCounters& costs) {
    active_counters = &costs;
    // The thread must start before the filter exists. It then polls, since waking it would take a
    // system call, which only it could let through.
    constexpr int pending = -2;
    static std::atomic<int> listener = pending;
    std::thread([] {
        while (listener == pending) std::this_thread::sleep_for(std::chrono::microseconds(100));
        if (listener >= 0) count_calls(listener);
    }).detach();
    listener = install_filter();
    if (listener < 0) costs.misses_system_calls = true;
}

// NOLINTBEGIN(bugprone-reserved-identifier): glibc's names for its own allocator
#pragma GCC visibility push(default)
extern "C" {

void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* old, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);
void __libc_free(void* memory);

void* malloc(std::size_t size) noexcept {
    count_one(&CostCounters::allocations);
    return __libc_malloc(size);
}

void* calloc(std::size_t count, std::size_t size) noexcept {
    count_one(&CostCounters::allocations);
    return __libc_calloc(count, size);
}

void* realloc(void* old, std::size_t size) noexcept {
    count_one(&CostCounters::allocations);
    return __libc_realloc(old, size);
}

void* memalign(std::size_t alignment, std::size_t size) noexcept {
    count_one(&CostCounters::allocations);
    return __libc_memalign(alignment, size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
    return memalign(alignment, size);
}

int posix_memalign(void** memory, std::size_t alignment, std::size_t size) noexcept {
    *memory = memalign(alignment, size);
    return *memory != nullptr ? 0 : ENOMEM;
}

/// This is replaced too, or a preloaded allocator would be asked to free glibc's memory.
void free(void* memory) noexcept {
    __libc_free(memory);
}

int sched_yield() noexcept {
    count_one(&CostCounters::system_calls);
    return static_cast<int>(syscall(SYS_sched_yield, counted_already));
}
}
#pragma GCC visibility pop
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace softhca::bench
