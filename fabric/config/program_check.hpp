#pragma once

#include <strings.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include <cstdlib>

#include "os/bounded_write.hpp"
#include "os/elf_file.hpp"

// Tells the user when an RDMA program is about to start without the shim. The command and the shim
// both do this, the shim between vfork and exec. So it needs libc alone and allocates nothing.
namespace softhca::fabric {

/// Says "softhca: SUBJECT gets no device, because REASON", unless the user has asked for quiet.
inline void explain_no_device(std::string_view subject, std::string_view reason) {
    const char* quiet = std::getenv("SOFTHCA_QUIET");
    for (const char* yes : {"1", "true", "yes", "on"}) {
        if (quiet != nullptr && strcasecmp(quiet, yes) == 0) return;
    }
    constexpr std::size_t longest_subject = 256;
    if (subject.size() > longest_subject) subject.remove_prefix(subject.size() - longest_subject);
    std::array<char, 2 * longest_subject> line{};
    std::size_t size = 0;
    for (const std::string_view part : std::initializer_list<std::string_view>{
             "softhca: ", subject, " gets no device, because ", reason}) {
        const std::size_t taken = std::min(part.size(), line.size() - size);
        std::copy_n(part.begin(), taken, line.begin() + size);
        size += taken;
    }
    os::BoundedWrite(STDERR_FILENO, os::message_timeout).write({line.data(), size}, "\n");
}

/// Looks for one of the library's messages, since a stripped file has no symbols.
inline bool contains_libibverbs(const os::ElfFile& file) {
    return file.has_longer_string(".rodata", "libibverbs: Warning: ");
}

/// Whether the kernel will give the program privileges, so that the loader ignores LD_PRELOAD.
inline bool gains_privileges(const char* path, const struct stat& status) {
    const bool asks =
        ((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) ||
        ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()) ||
        (getuid() != 0 && syscall(SYS_getxattr, path, "security.capability", nullptr, 0) > 0);
    struct statfs mount {};
    return asks && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1 && statfs(path, &mount) == 0 &&
           (mount.f_flags & ST_NOSUID) == 0;
}

/// Returns whether there is an executable file at `path`.
inline bool check_program_at(const char* path) {
    struct stat status {};
    if (syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) != 0 || !S_ISREG(status.st_mode) ||
        syscall(SYS_faccessat, AT_FDCWD, path, X_OK) != 0) {
        return false;
    }
    const os::ElfFile file(path);
    const auto needs = [&](const char* library) {
        return file.has_longer_string(".dynstr", library);
    };
    if (file.is_static()) {
        if (contains_libibverbs(file))
            explain_no_device(path, "it is linked statically: link it with libibverbs.so");
    } else if (gains_privileges(path, status) && !needs("libsofthca-shim") &&
               (needs("libibverbs.so") || needs("librdmacm.so"))) {
        explain_no_device(path,
                          "it is setuid, setgid or has file capabilities, and so ignores "
                          "LD_PRELOAD: run a plain copy of it");
    }
    return true;
}

/// Searches PATH as execvp does.
inline void check_program_named(const char* name) {
    const std::string_view file = name;
    if (file.find('/') != file.npos) return static_cast<void>(check_program_at(name));
    const char* given = std::getenv("PATH");
    for (const char* entry = given != nullptr ? given : "/bin:/usr/bin";; ++entry) {
        const std::size_t size = std::strcspn(entry, ":");
        std::array<char, 1024> path{};
        if (size + 1 + file.size() < path.size()) {
            char* end = std::copy_n(entry, size, path.data());
            if (size != 0) *end++ = '/';
            std::copy(file.begin(), file.end(), end);
            if (check_program_at(path.data())) return;
        }
        entry += size;
        if (*entry == '\0') return;
    }
}

}  // namespace softhca::fabric
