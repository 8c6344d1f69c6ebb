#include "os/replace_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "os/error.hpp"

namespace softhca::os {

void replace_file(const Descriptor& folder, const std::string& name, std::string_view content,
                  std::string draft, mode_t mode) {
    if (draft.empty()) draft = name + ".draft";
    unlinkat(folder.get(), draft.c_str(), 0);
    constexpr auto what = "cannot write the file ";
    const Descriptor file(
        check(openat(folder.get(), draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode),
              what, name));
    fchmod(file.get(), mode);  // whatever the umask
    // Unless its blocks are allocated, ext4 writes a file to disk when it replaces another.
    posix_fallocate(file.get(), 0, std::ssize(content));
    if (check(write(file.get(), content.data(), content.size()), what, name) !=
        std::ssize(content)) {
        throw Error(ENOSPC, what, name, ": the disk is full");
    }
    check(renameat(folder.get(), draft.c_str(), folder.get(), name.c_str()), what, name);
}

}  // namespace softhca::os
