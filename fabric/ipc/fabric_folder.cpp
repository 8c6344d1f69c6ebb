#include "fabric/ipc/fabric_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/error.hpp"

namespace softhca::fabric {
namespace {

constexpr mode_t private_mode = 0700;
constexpr mode_t open_mode = 0777;

struct OpenFolder {
    os::Descriptor descriptor;
    struct stat status {};
    bool is_new = false;
};

/// Opens `name` within `parent`, and makes it first if need be. `path` is for messages.
OpenFolder enter_folder(int parent, const char* name, const std::filesystem::path& path,
                        mode_t mode) {
    OpenFolder folder;
    folder.is_new = mkdirat(parent, name, mode) == 0;
    const bool lost_parent = !folder.is_new && errno == ENOENT && parent != AT_FDCWD;
    if (!folder.is_new && errno != EEXIST && !lost_parent) {
        os::check(-1, "cannot make the fabric's folder ", path);
    }

    const int number = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (number < 0 && (errno == ENOTDIR || errno == ELOOP)) {
        throw os::Error(ENOTDIR, path, " is a symbolic link or a file, and a fabric needs a real ",
                        "folder: remove it, or choose another --fabric");
    }
    if (number < 0 && errno == ENOENT) throw os::Error(EAGAIN, path, " has just been removed");
    if (number < 0 && errno == EACCES) {
        throw os::Error(EACCES, path, " belongs to another user: choose another --fabric, or have ",
                        "every user give --shared");
    }
    folder.descriptor = os::Descriptor(os::check(number, "cannot open the fabric's folder ", path));
    const int opened = folder.descriptor.get();
    if (folder.is_new) os::check(fchmod(opened, mode), "cannot set the mode of ", path);  // umask
    os::check(fstat(opened, &folder.status), "cannot examine ", path);
    return folder;
}

void check_folder_owner(const OpenFolder& folder, const Settings& settings) {
    const uid_t owner = folder.status.st_uid;
    if (settings.shared || owner == geteuid() || owner == 0) return;
    // Root may join anybody's fabric, but must not trust one that another user made in its name.
    if (geteuid() == 0 && !settings.folder.native().starts_with("/tmp/softhca-0-")) return;
    throw os::Error(EACCES, settings.folder, " belongs to another user (", owner,
                    "): choose another --fabric, or have every user give --shared");
}

void open_to_all(const OpenFolder& folder, mode_t rights) {
    if (folder.status.st_uid != geteuid() || (folder.status.st_mode & rights) == rights) return;
    os::check(fchmod(folder.descriptor.get(), (folder.status.st_mode & ALLPERMS) | rights),
              "cannot share the fabric's folder");
}

}  // namespace

FabricFolder::FabricFolder(const Settings& settings)
    : path_(settings.folder), is_shared_(settings.shared) {
    OpenFolder top =
        enter_folder(AT_FDCWD, path_.c_str(), path_, settings.shared ? open_mode : private_mode);
    check_folder_owner(top, settings);
    protect_from_cleaning(top.descriptor);

    // A folder that the user brought keeps its mode. If that lets others in, as a home folder's
    // often does, the subfolder has to keep them out.
    const bool lets_others_in = (top.status.st_mode & (S_IXGRP | S_IXOTH)) != 0;
    const std::filesystem::path name(state_folder_name);
    OpenFolder state = enter_folder(top.descriptor.get(), name.c_str(), path_ / name,
                                    lets_others_in && !settings.shared ? private_mode : open_mode);
    if (lets_others_in) check_folder_owner(state, settings);
    if (state.is_new && geteuid() == 0 && top.status.st_uid != 0) {
        os::check(fchown(state.descriptor.get(), top.status.st_uid, top.status.st_gid),
                  "cannot hand ", path_ / name, " to the fabric's owner");
    }
    if (settings.shared) {
        open_to_all(top, S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH);
        open_to_all(state, open_mode);
    }
    top_ = std::make_shared<os::Descriptor>(std::move(top.descriptor));
    state_ = std::make_shared<os::Descriptor>(std::move(state.descriptor));
}

bool protect_from_cleaning(const os::Descriptor& folder) {
    return flock(folder.get(), LOCK_SH | LOCK_NB) == 0;
}

bool FabricFolder::exists(const Settings& settings) {
    return access((settings.folder / state_folder_name).c_str(), F_OK) == 0 || errno != ENOENT;
}

bool is_removed(const os::Descriptor& file) {
    struct stat status {};
    return fstat(file.get(), &status) == 0 && status.st_nlink == 0;
}

os::Descriptor open_state_folder(const Settings& settings) {
    const int number = open((settings.folder / state_folder_name).c_str(),
                            O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (number < 0 && errno == ENOENT) return {};
    return os::Descriptor(os::check(number, "cannot read the fabric ", settings.folder));
}

}  // namespace softhca::fabric
