#include "os/proc_folder.hpp"

#include <fcntl.h>

#include <atomic>
#include <string>

#include "os/error.hpp"
#include "os/hidden_descriptors.hpp"

namespace softhca::os {
namespace {

int open_in_proc(const std::string& path, int flags) {
    static constinit std::atomic<int> proc = -1;
    if (proc < 0) {
        const int opened = hide(open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC));
        if (opened < 0) return -1;
        if (int none = -1; !proc.compare_exchange_strong(none, opened)) discard(opened);
    }
    return openat(proc, path.c_str(), flags | O_CLOEXEC);
}

}  // namespace

Descriptor reopen(int descriptor, int flags, std::string_view what) {
    return Descriptor(check(open_in_proc(text("thread-self/fd/", descriptor), flags), what));
}

Descriptor open_descriptor_folder() {
    return Descriptor(open_in_proc("thread-self/fd", O_RDONLY | O_DIRECTORY));
}

}  // namespace softhca::os
