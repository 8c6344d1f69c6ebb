#include "os/descriptor.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "os/error.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::os {
namespace {

constexpr int first_ordinary_number = STDERR_FILENO + 1;
/// This is above the numbers that programs pick for dup2, but within the usual limit of 1024.
constexpr int first_hidden_number = 700;
/// The kernel's default for fs.nr_open. Only the pages of the list that are in use cost memory.
constexpr unsigned listed_numbers = 1 << 20;

std::atomic<bool> is_hiding;
/// These are counts and not flags, since one thread may be given a number that another has closed
/// but has not yet removed from the list.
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
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, first_hidden_number);
    if (copy < 0) copy = fcntl(descriptor, F_DUPFD_CLOEXEC, first_ordinary_number);
    if (copy < 0) {  // the process has no number to spare
        list_as_hidden(descriptor);
        return descriptor;
    }
    list_as_hidden(copy);
    discard(descriptor);
    return copy;
}

int Descriptor::release() {
    const int descriptor = std::exchange(number_, -1);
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
        // This bypasses the shim's close(), so the number stays protected until it is closed.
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

Descriptor Descriptor::duplicate() const {
    return Descriptor(fcntl(number_, F_DUPFD_CLOEXEC, 0));
}

// Each copy is checked, since one may succeed after another has failed if a thread closes a file.
bool has_room_for_descriptors(std::size_t count, const Descriptor& any) {
    std::vector<Descriptor> copies(count);
    std::ranges::generate(copies, [&] { return any.duplicate(); });
    return std::ranges::all_of(copies, &Descriptor::operator bool);
}

Pipe make_pipe(int flags, const char* what) {
    std::array<int, 2> ends{};
    check(pipe2(ends.data(), O_CLOEXEC | flags), what);
    return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace softhca::os
