// What is said when a connection cannot be made. The event itself has only a number for that.

#include "device/cm/manager.hpp"
#include "device/queues/explanation.hpp"
#include "os/log.hpp"

namespace softhca::device::cm {

void Manager::explain_unresolved(const Claim& claim) {
    const bool has_subnet = view_.devices.front().adapter.is_infiniband();
    const IpAddress& address = claim.destination.ip;
    const auto can_reach = [&](const View::Device& device) {
        const Adapter& adapter = device.adapter;
        return !adapter.has_port() || adapter.gids[1].is_v4() == address.is_v4();
    };
    if (std::ranges::none_of(view_.devices, can_reach)) {
        return tell_once({address},
                         "no adapter of this program has an address of that IP family; "
                         "give it one with --address");
    }
    tell_once({address},
              os::text("no adapter in reach has that address",
                       has_subnet ? ", or the two ports are not both Active and in one partition"
                                  : "; another machine takes --link",
                       advice_on_fabrics(settings_.folder)));
}

void Manager::explain(const Identifier& id, const Notice& notice) {
    using transport::cm::RejectReason;
    using transport::cm::SidrStatus;
    if (id.state != State::connecting) return;
    const Adapter& adapter = adapter_of(id);
    const bool is_beyond_port = adapter.is_beyond_port(id.route.remote_gid);
    const SocketAddress& peer = id.route.destination;

    const bool finds_no_listener =
        notice.type == EventType::rejected
            ? notice.status == static_cast<int>(RejectReason::invalid_service_id)
            : notice.status == static_cast<int>(SidrStatus::unsupported);
    if (finds_no_listener) {
        return tell_once(peer, os::text("nothing listens there; start the server first",
                                        is_beyond_port ? "" : advice_on_fabrics(settings_.folder)));
    }
    if (notice.type != EventType::unreachable || notice.status != -ETIMEDOUT) return;

    if (const PortState& port = attachment_.port_state(adapter); !port.is_up()) {
        tell_once(peer, why_port_is_down(adapter, port.is_down_by_fault()));
    } else if (notice.is_peer_port_down != 0) {
        tell_once(peer, "a port-down fault has taken the peer's port down; end the fault");
    } else if (is_beyond_port) {
        tell_once(peer,
                  "no answer has come: no RoCE adapter runs there, its port is down, the server is "
                  "stuck, or NAT or a firewall against UDP port 4791 lies on the way");
    } else {
        tell_once(peer, os::text("no answer has come: the server is stuck, ",
                                 adapter.is_infiniband() ? "the path has broken, " : "",
                                 "or faults lose the messages"));
    }
}

// Clients often try again and again until their server is up.
void Manager::tell_once(const SocketAddress& peer, std::string_view why) {
    if (!unreached_.is_news({peer.ip, peer.port})) return;
    os::warn(os::text("softhca: rdma_cm: cannot reach ",
                      peer.port != 0 ? os::text("port ", peer.port, " of ") : "", peer.ip, ": ",
                      why));
}

}  // namespace softhca::device::cm
