#pragma once

#include <filesystem>

#include "os/descriptor.hpp"

namespace softhca::fabric {

/// The daemon's hold on a fabric's files. At most one exists for a fabric at any time.
class StateFolder {
public:
    /// Throws EAGAIN if another daemon has the fabric, or has just removed it.
    StateFolder(const os::Descriptor& inherited, std::filesystem::path fabric);

    const os::Descriptor& descriptor() const { return folder_; }
    /// Leads there even if the folders above are closed to this user, or have moved.
    std::filesystem::path path() const;

    bool is_transient() const;
    bool is_removed() const;

    /// See device::protect_from_cleaning. Tries again if that has not succeeded yet.
    void protect_from_cleaning();

    /// Removes what softhca made, and the fabric's folder if that leaves it empty.
    void remove() const;

private:
    os::Descriptor folder_;
    os::Descriptor gate_;  ///< the fabric's own folder
    std::filesystem::path fabric_;
    bool is_protected_ = false;
};

}  // namespace softhca::fabric
