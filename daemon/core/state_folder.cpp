#include "daemon/core/state_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <vector>

#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/ipc/protocol.hpp"
#include "os/error.hpp"

namespace softhca::daemon {
namespace {

/// remove_all takes a descriptor for each level, which a daemon at its limit does not have.
void remove_contents(const std::filesystem::path& folder) {
    using std::filesystem::directory_iterator;
    const std::vector entries(directory_iterator(folder), directory_iterator{});
    for (const auto& entry : entries) {
        if (is_directory(entry.symlink_status())) remove_contents(entry);
        std::filesystem::remove(entry);
    }
}

}  // namespace

// The folder is opened again, since the client would share a lock on the inherited descriptor.
StateFolder::StateFolder(const os::Descriptor& inherited, std::filesystem::path fabric)
    : folder_(openat(inherited.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
      parent_(openat(inherited.get(), "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
      fabric_(std::move(fabric)) {
    os::check(folder_.get(), "the daemon cannot open ", fabric_);
    os::check(flock(folder_.get(), LOCK_EX | LOCK_NB), "another daemon has locked ", fabric_);
    if (is_removed()) throw os::Error(EAGAIN, fabric_, " has been removed");
    // The files of another version are all removed, since they are only consistent as a set.
    if (fabric::QpDirectory::is_of_other_version(folder_)) remove_contents(path());
    protect_from_cleaning();
}

void StateFolder::protect_from_cleaning() {
    if (!is_protected_) is_protected_ = fabric::protect_from_cleaning(parent_);
}

std::filesystem::path StateFolder::path() const {
    return os::text("/proc/self/fd/", folder_.get());
}

bool StateFolder::is_transient() const {
    return fabric::is_transient(fabric_);
}

bool StateFolder::is_removed() const {
    return fabric::is_removed(folder_);
}

void StateFolder::remove() const {
    // The socket goes first, since that tells a waiting `softhca down` that removal has begun.
    unlinkat(folder_.get(), fabric::protocol::daemon_socket_name, 0);
    remove_contents(path());
    // These fail harmlessly if a folder holds the user's files, is a mount point, or is not ours.
    rmdir((fabric_ / fabric::state_folder_name).c_str());
    rmdir(fabric_.c_str());
}

}  // namespace softhca::daemon
