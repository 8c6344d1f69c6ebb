#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "fabric/config/settings.hpp"
#include "os/descriptor.hpp"

namespace softhca::fabric {

/// All of softhca's files lie in this subfolder of the fabric's folder. That keeps them apart from
/// the user's own, and a process that holds it open can use it after dropping privileges.
inline constexpr std::string_view state_folder_name = "softhca.d";

/// A fabric's open folder. Its permissions are the only access control: whoever can enter it may
/// join. Copies share its descriptors, which still work after chroot.
class FabricFolder {
public:
    /// Makes the folder if need be, and refuses one that belongs to another user.
    explicit FabricFolder(const Settings& settings);

    /// Whether softhca has files there.
    static bool exists(const Settings& settings);

    const std::filesystem::path& path() const { return path_; }
    bool is_shared() const { return is_shared_; }
    /// The open subfolder with softhca's files.
    const os::Descriptor& state() const { return *state_; }

private:
    std::filesystem::path path_;
    bool is_shared_;
    std::shared_ptr<const os::Descriptor> top_;  ///< holds the lock of protect_from_cleaning
    std::shared_ptr<const os::Descriptor> state_;
};

/// Takes the lock that makes systemd-tmpfiles pass over a folder, for as long as it is open.
/// Returns false if somebody holds it exclusively, as systemd-tmpfiles does while it cleans.
bool protect_from_cleaning(const os::Descriptor& folder);

/// Whether the last name of an open file or folder has been removed.
bool is_removed(const os::Descriptor& file);

/// Unlike a FabricFolder, this creates nothing. The result is empty if there is no such fabric.
os::Descriptor open_state_folder(const Settings& settings);

}  // namespace softhca::fabric
