// The interposed calls that change a process's user. Root's fabric is closed to others, so root
// first grants access to the user that it is about to become. These calls may run between fork and
// exec.

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <string_view>

#include "os/bounded_write.hpp"
#include "verbs-provider/shim/process_calls/access_list.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/support/path.hpp"

namespace softhca::shim {
namespace {

/// Copied as the shim loads, since servers clear or overwrite their environment.
const Path<PATH_MAX> fabric_folder = [] {
    Path<PATH_MAX> path;
    const char* folder = std::getenv("SOFTHCA_FABRIC");
    if (folder && *folder == '/') path += folder;
    return path;
}();

class OpenFile {
public:
    OpenFile(int parent, const char* name, int flags)
        : number_(SOFTHCA_NEXT(openat)(parent, name, flags | O_RDONLY | O_NOFOLLOW | O_CLOEXEC)) {}
    OpenFile(const OpenFile&) = delete;
    ~OpenFile() { close(number_); }

    int get() const { return number_; }

    /// Keeps two grants from overwriting each other. It waits only briefly, as anyone who may read
    /// the file could hold the lock.
    void lock() const {
        for (int milliseconds = 0; milliseconds < 100; ++milliseconds) {
            if (flock(number_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
            poll(nullptr, 0, 1);
        }
    }

    /// Leaves alone a folder that is not root's, or that gives all users these rights already.
    bool grant_access(uid_t user, mode_t rights) const {
        struct stat status {};
        if (fstat(number_, &status) < 0 || status.st_uid != 0) return true;
        return (status.st_mode & rights) == rights || grant(number_, user, rights);
    }

private:
    int number_;
};

void grant_fabric_access(uid_t user) {
    constexpr uid_t unchanged = -1;
    if (user == 0 || user == unchanged || geteuid() != 0 || fabric_folder.view().empty()) return;
    const KeepErrno keep_errno;
    const NoCancellation no_cancellation;
    // Either folder may be the one that keeps other users out: see fabric/ipc/fabric_folder.cpp.
    const OpenFile fabric(AT_FDCWD, fabric_folder.c_str(), O_DIRECTORY);
    const OpenFile state(fabric.get(), "softhca.d", O_DIRECTORY);
    if (state.get() < 0) return;
    // Both folders are locked for as long as the fabric is in use, so a file in them is locked
    // instead.
    const OpenFile lock_file(state.get(), "directory", O_NONBLOCK);
    lock_file.lock();
    if (fabric.grant_access(user, S_IROTH | S_IXOTH) && state.grant_access(user, S_IRWXO)) return;
    constexpr std::string_view warning =
        "softhca: the fabric's folder takes no ACL to let the new user in: give --shared\n";
    os::BoundedWrite(STDERR_FILENO, os::message_timeout).write(warning);
}

}  // namespace

extern "C" {

SOFTHCA_FORWARD_AFTER(setuid, (uid_t user), (user), grant_fabric_access(user))
SOFTHCA_FORWARD_AFTER(seteuid, (uid_t effective), (effective), grant_fabric_access(effective))
SOFTHCA_FORWARD_AFTER(setreuid, (uid_t real, uid_t effective), (real, effective),
                      grant_fabric_access(effective))
SOFTHCA_FORWARD_AFTER(setresuid, (uid_t real, uid_t effective, uid_t saved),
                      (real, effective, saved), grant_fabric_access(effective))

}  // extern "C"
}  // namespace softhca::shim
