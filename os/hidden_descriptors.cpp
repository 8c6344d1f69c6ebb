#include "os/hidden_descriptors.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>

#include "os/thread.hpp"

namespace softhca::os {
namespace {

constexpr int first_ordinary_number = STDERR_FILENO + 1;
/// Beyond the numbers that people pick for dup2, but within the usual limit of 1024.
constexpr int first_remote_number = 700;
/// The kernel's default ceiling. Only the pages in use cost memory.
constexpr unsigned listed_numbers = 1 << 20;

std::atomic<bool> is_hiding;
/// Counts, since one thread may be given a number that another has closed but not yet struck off.
std::array<std::uint8_t, listed_numbers> use_counts;
std::atomic<unsigned> end_of_hidden;

std::atomic_ref<std::uint8_t> hidden_uses(unsigned number) {
    return std::atomic_ref<std::uint8_t>(use_counts[number]);
}

bool is_hidden(int descriptor) {
    return first_hidden(descriptor, descriptor) >= 0;
}

void list_as_hidden(unsigned number) {
    if (number >= listed_numbers) return;
    ++hidden_uses(number);
    unsigned end = end_of_hidden;
    while (end <= number && !end_of_hidden.compare_exchange_weak(end, number + 1)) continue;
}

}  // namespace

void start_hiding_descriptors() {
    is_hiding = true;
}

int hide(int descriptor) {
    if (descriptor < 0 || !is_hiding) return descriptor;
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, first_remote_number);
    if (copy < 0) copy = fcntl(descriptor, F_DUPFD_CLOEXEC, first_ordinary_number);
    if (copy < 0) {  // the process has no number to spare
        list_as_hidden(descriptor);
        return descriptor;
    }
    list_as_hidden(copy);
    discard(descriptor);
    return copy;
}

int reveal(int descriptor) {
    if (!is_hidden(descriptor)) return descriptor;
    const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, first_ordinary_number);
    if (copy < 0) {
        --hidden_uses(descriptor);
        return descriptor;
    }
    discard(descriptor);
    return copy;
}

void discard(int descriptor) {
    const int saved = errno;
    if (is_hidden(descriptor)) {
        // Past the shim, so that the number is protected for as long as it is ours.
        syscall(SYS_close, descriptor);
        --hidden_uses(descriptor);
    } else {
        const NoCancellation no_cancellation;
        close(descriptor);
    }
    errno = saved;
}

int first_hidden(unsigned first, unsigned last) noexcept {
    for (unsigned number = first; number <= last && number < end_of_hidden; ++number) {
        if (hidden_uses(number) != 0) return static_cast<int>(number);
    }
    return -1;
}

}  // namespace softhca::os
