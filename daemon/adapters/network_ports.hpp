#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "daemon/adapters/adapters.hpp"
#include "daemon/adapters/outages.hpp"
#include "daemon/core/server.hpp"
#include "daemon/core/state_folder.hpp"
#include "fabric/ipc/port_protocol.hpp"

namespace softhca::fabric {

/// The adapters' network ports: who owns each, and what passes between the owner and the others.
class Ports {
public:
    using FrameHandler = std::function<void(const device::Adapter&, transport::Bytes)>;

    Ports(EventLoop& loop, Server& server, Adapters& adapters, Outages& outages,
          const StateFolder& folder);

    /// For the connection manager's class of what comes in for QP 1.
    void on_frame(FrameHandler handler) { frame_handler_ = std::move(handler); }
    /// For the rest, be it malformed.
    void on_other_frame(FrameHandler handler) { other_frame_handler_ = std::move(handler); }
    /// Lost if the port has no owner just now.
    void transmit(std::uint64_t guid, transport::Bytes frame);

    /// The adapter's own, or less if its link carries no more.
    std::uint32_t active_mtu(const device::Adapter& adapter) const;

private:
    using PortStatus = device::protocol::PortStatus;

    struct User {
        device::Adapter adapter;
        bool is_keeper = false;
        std::set<transport::IpAddress> groups;
    };
    struct Owner {
        int connection = -1;
        PortStatus status;
        std::optional<EventLoop::Clock::time_point> unused_since;
    };

    PortStatus add_user(const Caller& caller, const device::protocol::UsePort& request);
    void remove_user(int connection);
    User& user(int connection);
    const Owner* owner_of(std::uint64_t guid) const;

    void take_status(int connection, const PortStatus& status);
    void announce(std::uint64_t guid, const PortStatus& status);
    void change_group(int connection, device::protocol::GroupChange change);

    void review_keepers();
    void dismiss(int keeper);

    EventLoop& loop_;
    Server& server_;
    Adapters& adapters_;
    Outages& outages_;
    const StateFolder& folder_;
    FrameHandler frame_handler_;
    FrameHandler other_frame_handler_;
    std::map<int, User> users_;              ///< by connection, owners included
    std::map<std::uint64_t, Owner> owners_;  ///< by GUID
};

}  // namespace softhca::fabric
