#pragma once

#include <unordered_map>

#include "device/cm/daemon_session.hpp"
#include "device/cm/destroy_watch.hpp"
#include "device/cm/handle_map.hpp"

namespace softhca::device::cm {

/// The inode by which a channel is known, whichever of the program's descriptors names it.
ino_t pipe_of(int descriptor);

/// A process's event channels, the ids on each, and the multicast groups that the ids have joined.
class IdTable {
public:
    struct Join {
        Handle handle = 0;
        Handle id = 0;
        std::uint32_t events_reported = 0;
    };

    IdTable(DaemonSession& daemon, const RandomSource& random) : daemon_(daemon), random_(random) {}

    /// Returns the reading end of a new channel. `poller` reports when the program has closed it.
    os::Descriptor add_channel(os::Poller& poller);
    const std::shared_ptr<Channel>& channel_of(ino_t pipe) const;
    const auto& channels() const { return channels_; }
    /// If the descriptor is the writing end of a channel that is closed, removes that and its ids.
    void drop_if_closed(int descriptor, os::Poller& poller);

    CmId& add(Channel& channel) { return add(channel, ++last_serial_); }
    /// For an incoming request, whose serial the daemon has chosen.
    CmId& add(Channel& channel, ipc::Serial serial);
    /// Also releases what the daemon keeps for the id.
    void remove(CmId& id);
    // These two return null if there is no such id.
    CmId* find(Handle handle) { return ids_.find(handle); }
    CmId* find_by_serial(ipc::Serial serial) const;
    std::map<Handle, CmId>& all() { return ids_.all(); }

    HandleMap<Join>& joins() { return joins_; }
    DestroyWatch& destroys() { return destroys_; }

private:
    DaemonSession& daemon_;
    const RandomSource& random_;
    std::map<ino_t, std::shared_ptr<Channel>> channels_;
    HandleMap<CmId> ids_;
    std::unordered_map<ipc::Serial, CmId*> by_serial_;
    ipc::Serial last_serial_ = 0;
    HandleMap<Join> joins_;
    DestroyWatch destroys_;
};

}  // namespace softhca::device::cm
