#include "os/proc_folder.hpp"

#include <fcntl.h>

#include <atomic>

#include "os/direct_syscall.hpp"
#include "os/error.hpp"

namespace softhca::os {
namespace {

int open_at(int folder, const char* path, int flags) {
    return static_cast<int>(direct_syscall(SYS_openat, folder, path, flags | O_CLOEXEC));
}

}  // namespace

int open_in_proc(const char* path, int flags) {
    static constinit std::atomic<int> proc = -1;
    if (proc < 0) {
        const int opened = hide(open_at(AT_FDCWD, "/proc", O_PATH | O_DIRECTORY));
        if (opened < 0) return -1;
        if (int none = -1; !proc.compare_exchange_strong(none, opened)) discard(opened);
    }
    return open_at(proc, path, flags);
}

Descriptor reopen(int descriptor, int flags, std::string_view what) {
    return Descriptor(
        check(open_in_proc(text("thread-self/fd/", descriptor).c_str(), flags), what));
}

Descriptor open_descriptor_folder() {
    return Descriptor(open_in_proc("thread-self/fd", O_RDONLY | O_DIRECTORY));
}

}  // namespace softhca::os
