#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "fabric/ipc/daemon_client.hpp"
#include "fabric/ipc/device_view.hpp"
#include "fabric/telemetry/stats_segment.hpp"

namespace softhca::fabric {

/// A process's membership of its fabric, which lasts while it has a device open.
///
/// Any thread may call the const functions at any time, except daemon_socket(). The caller's lock
/// must guard the others. Destruction only closes and unmaps, so a forked child may destroy its
/// copy.
class Membership {
public:
    /// Joins as a user of the view's adapters. The daemon writes to the eventfd `config_event`
    /// whenever config_generation() has risen. An `inherited` folder is used in place of the
    /// settings' path, unless it has been removed.
    Membership(const Settings& settings, const DeviceView& view, int config_event = -1,
               const std::optional<FabricFolder>& inherited = {});

    MemberId id() const { return id_; }
    MemberId newest_member() const { return directory().contents().last_member; }
    const OpenFabric& fabric() const { return daemon_.fabric(); }
    const FabricFolder& folder() const { return fabric().folder; }
    /// Whether the fabric has been taken down.
    bool is_stale() const { return directory().is_stale(); }

    /// Returns the first of `qp_block_size` QP numbers that are this member's alone. May rejoin.
    std::uint32_t lease_block() { return daemon_.call(protocol::Lease{}).first_qpn; }
    /// 0 if nobody has leased that number.
    MemberId owner_of(std::uint32_t qpn) const noexcept { return directory().owner_of(qpn); }
    bool is_foreign(std::uint32_t qpn) const { return directory().is_foreign(qpn); }

    Subscriptions& subscriptions() const { return directory().contents().subscriptions; }
    BlockedResponses& blocked_responses() const { return directory().contents().blocked_responses; }
    NakReasonLog& nak_reasons() const { return directory().contents().nak_reasons; }
    std::uint64_t config_generation() const { return directory().contents().config_generation; }

    /// These two read the stats segment of the member that owns the QP.
    std::optional<QpRecord> look_up(std::uint32_t qpn) const {
        return read_qp(folder().state(), owner_of(qpn), qpn);
    }
    std::optional<ProcessRecord> process_of(std::uint32_t qpn) const {
        return read_process(folder().state(), owner_of(qpn));
    }

    /// The socket on which other members offer their rings.
    const os::Descriptor& listener() const { return listener_; }
    /// A port's owner relays frames from the network through a second socket, so that they reach
    /// only processes that use a port.
    void listen_for_relays();
    const os::Descriptor& relay_listener() const { return relay_listener_; }

    /// Connects to a socket in the fabric's folder, which needs no daemon. The result is empty if
    /// nobody listens there.
    os::Descriptor connect_to(std::string_view socket_name) const {
        return os::connect_in(folder().state(), socket_name);
    }
    os::Descriptor connect_to(MemberId peer) const { return connect_to(member_socket_name(peer)); }

    /// Hangs up when the daemon dies, and is -1 once the fabric is down. After rejoin() or
    /// lease_block() it may be a new socket, even under the same number.
    int daemon_socket() const { return daemon_.socket(); }
    /// Joins a new daemon under the same ID, unless the old one is still there or the fabric was
    /// taken down. A failure gives a warning, and leaves daemon_socket() at -1.
    void rejoin();

private:
    const QpDirectory& directory() const { return fabric().directory; }

    std::unique_ptr<protocol::Join> request_;  ///< too large for a small stack
    DaemonClient daemon_;
    MemberId id_ = request_->member;
    os::Descriptor listener_;
    os::Descriptor relay_listener_;
};

}  // namespace softhca::fabric
