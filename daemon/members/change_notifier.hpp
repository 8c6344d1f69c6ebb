#pragma once

#include <cstdint>
#include <map>

#include "daemon/core/state_folder.hpp"
#include "fabric/ipc/directory.hpp"

namespace softhca::daemon {

/// Wakes the members when the daemon has published new faults or a new state of the subnet.
class ChangeNotifier {
public:
    explicit ChangeNotifier(const StateFolder& folder)
        : directory_(fabric::QpDirectory::open_in(folder.descriptor())) {}

    /// `eventfd` came with the member's Join.
    void add(int connection, os::Descriptor eventfd);
    void remove(int connection) { eventfds_.erase(connection); }

    /// Returns the generation that each member stores as `applied_generation` once it has applied
    /// the change.
    std::uint64_t notify();

private:
    fabric::QpDirectory directory_;
    std::map<int, os::Descriptor> eventfds_;
};

}  // namespace softhca::daemon
