// The interposed calls that close, copy or receive descriptors. They protect the provider's
// descriptors, which the program never opened, and they track copies of snapshots. They write only
// to the set of snapshot numbers, so they are safe in a signal handler and after vfork.

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdarg>
#include <span>

#include "verbs-provider/shim/provider/provider.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/snapshots.hpp"

namespace softhca::shim {
namespace {

bool belongs_to_provider(int descriptor) {
    return current_hooks().first_hidden_descriptor(descriptor, descriptor) >= 0;
}

}  // namespace

extern "C" {

int close(int descriptor) {
    return belongs_to_provider(descriptor) ? fail(EBADF) : SOFTHCA_NEXT(close)(descriptor);
}

int close_range(unsigned first, unsigned last, int flags) noexcept {
    for (int hidden = 0; (hidden = current_hooks().first_hidden_descriptor(first, last)) >= 0;) {
        const unsigned gap = hidden;
        if (gap > first && SOFTHCA_NEXT(close_range)(first, gap - 1, flags) < 0) return -1;
        if (gap == last) return 0;
        first = gap + 1;
    }
    return SOFTHCA_NEXT(close_range)(first, last, flags);
}

// Closes descriptors one by one, since this call must work where close_range is missing or
// forbidden.
void closefrom(int first) noexcept {
    const KeepErrno keep_errno;
    first = std::max(first, 0);
    for (int hidden = 0; (hidden = current_hooks().first_hidden_descriptor(first, INT_MAX)) >= 0;
         ++first) {
        for (; first < hidden; ++first) syscall(SYS_close, first);
    }
    SOFTHCA_NEXT(closefrom)(first);
}

int dup(int original) noexcept {
    return note_copy(original, SOFTHCA_NEXT(dup)(original));
}

int fcntl(int descriptor, int command, ...) {
    std::va_list arguments;
    va_start(arguments, command);
    void* argument = va_arg(arguments, void*);
    va_end(arguments);
    const int result = SOFTHCA_NEXT(fcntl)(descriptor, command, argument);
    return is_copying_command(command) ? note_copy(descriptor, result) : result;
}

ssize_t recvmsg(int socket, msghdr* message, int flags) {
    const ssize_t size = SOFTHCA_NEXT(recvmsg)(socket, message, flags);
    if (size < 0 || inside_provider) return size;
    for (cmsghdr* part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
        const std::span received(reinterpret_cast<const int*>(CMSG_DATA(part)),
                                 (part->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        std::ranges::for_each(received, note_if_snapshot);
    }
    return size;
}

// Linux itself fails with EBUSY if the target number is allocated but not yet open.

int dup2(int original, int copy) noexcept {
    return belongs_to_provider(copy) ? fail(EBUSY)
                                     : note_copy(original, SOFTHCA_NEXT(dup2)(original, copy));
}

int dup3(int original, int copy, int flags) noexcept {
    return belongs_to_provider(copy)
               ? fail(EBUSY)
               : note_copy(original, SOFTHCA_NEXT(dup3)(original, copy, flags));
}

}  // extern "C"
}  // namespace softhca::shim
