#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "daemon/adapters/adapters.hpp"
#include "daemon/adapters/mad_counters.hpp"
#include "daemon/adapters/outages.hpp"
#include "daemon/core/server.hpp"
#include "daemon/core/state_folder.hpp"
#include "fabric/ipc/port_protocol.hpp"
#include "transport/mad/datagram.hpp"

namespace softhca::daemon {

/// Tracks the users and the owner of each adapter's UDP or DPDK port. It relays link status and
/// multicast joins between them, and exchanges the frames of QP 1 with the owner.
class NetworkPorts {
public:
    using FrameHandler = std::function<void(const fabric::Adapter&, const transport::mad::Datagram&,
                                            transport::Bytes frame)>;

    NetworkPorts(EventLoop& loop, Server& server, Adapters& adapters, Outages& outages,
                 MadCounters& counters, const StateFolder& folder);

    /// The handler gets the MADs of the connection manager's class that arrive from the network.
    void on_cm_frame(FrameHandler handler) { cm_frame_handler_ = std::move(handler); }
    /// The handler gets the MADs of all other classes.
    void on_other_frame(FrameHandler handler) { other_frame_handler_ = std::move(handler); }
    /// The frame is lost if the port has no owner at the moment.
    void transmit(std::uint64_t guid, transport::Bytes frame);

    /// The adapter's MTU, or the largest that its link carries if that is less.
    std::uint32_t active_mtu(const fabric::Adapter& adapter) const;

private:
    using PortStatus = fabric::protocol::PortStatus;

    struct User {
        fabric::Adapter adapter;
        bool is_keeper = false;
        std::set<transport::IpAddress> groups;
    };
    struct PortOwner {
        int connection = -1;
        PortStatus status;
        std::optional<Time> unused_since;
    };

    PortStatus add_user(const Caller& caller, const fabric::protocol::UsePort& request);
    void remove_user(int connection);
    User& user(int connection);
    const PortOwner* owner_of(std::uint64_t guid) const;

    void receive(const fabric::Adapter& adapter, transport::Bytes bytes);
    void set_status(int connection, const PortStatus& status);
    void broadcast(std::uint64_t guid, const PortStatus& status);
    void change_group(int connection, fabric::protocol::GroupChange change);

    void release_idle_keepers();
    void release_keeper(int keeper);

    EventLoop& loop_;
    Server& server_;
    Adapters& adapters_;
    Outages& outages_;
    MadCounters& counters_;
    const StateFolder& folder_;
    FrameHandler cm_frame_handler_;
    FrameHandler other_frame_handler_;
    std::map<int, User> users_;                  ///< by connection, owners included
    std::map<std::uint64_t, PortOwner> owners_;  ///< by GUID
};

}  // namespace softhca::daemon
