#pragma once

#include <filesystem>

#include "os/descriptor.hpp"

namespace softhca::daemon {

/// The fabric's state folder, locked so that only one daemon has it at a time.
class StateFolder {
public:
    /// Throws EAGAIN if another daemon has the fabric, or has just removed it.
    StateFolder(const os::Descriptor& inherited, std::filesystem::path fabric);

    const os::Descriptor& descriptor() const { return folder_; }
    /// A path that works even if the folders above are closed to this user, or have moved.
    std::filesystem::path path() const;

    bool is_transient() const;
    bool is_removed() const;

    /// Calls fabric::protect_from_cleaning, unless that has succeeded already.
    void protect_from_cleaning();

    /// Removes what softhca made, and the fabric's folder if that leaves it empty.
    void remove() const;

private:
    os::Descriptor folder_;
    os::Descriptor parent_;  ///< the fabric's own folder
    std::filesystem::path fabric_;
    bool is_protected_ = false;
};

}  // namespace softhca::daemon
