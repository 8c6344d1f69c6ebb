#pragma once

#include <cstdint>
#include <map>

#include "daemon/core/state_folder.hpp"
#include "fabric/ipc/directory.hpp"

namespace softhca::fabric {

/// Tells the members when the daemon has published something that they must apply.
class Herald {
public:
    explicit Herald(const StateFolder& folder);

    /// `bell` is the eventfd that came with the member's Join.
    void enlist(int connection, os::Descriptor bell);
    void forget(int connection) { bells_.erase(connection); }

    /// Returns the number that each member stores as `news_seen` once it has caught up.
    std::uint64_t announce();

private:
    device::Directory directory_;
    std::map<int, os::Descriptor> bells_;
};

}  // namespace softhca::fabric
