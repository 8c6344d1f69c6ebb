#include "device/engine/nat.hpp"

#include "os/log.hpp"
#include "os/text.hpp"
#include "transport/cm/ip_service.hpp"
#include "transport/cm/message.hpp"

namespace softhca::device {
namespace {

/// A connection request of rdma_cm repeats its IP addresses in its private data, which NAT leaves
/// unchanged.
std::optional<transport::cm::IpHeader> addresses_in_request(const transport::Frame& frame) {
    using namespace transport::cm;
    const auto datagram = transport::mad::unwrap(frame);
    const auto mad = datagram ? Mad::parse(datagram->mad) : std::nullopt;
    if (!mad) return std::nullopt;
    if (const auto* req = std::get_if<Req>(&mad->message))
        return IpHeader::parse(req->private_data);
    const auto* sidr = std::get_if<SidrReq>(&mad->message);
    return sidr != nullptr ? IpHeader::parse(sidr->private_data) : std::nullopt;
}

/// Describes the evidence that one of the frame's addresses has been rewritten. Empty if there is
/// none.
std::string evidence_of_nat(const fabric::Membership& fabric, const fabric::Adapter& adapter,
                            const transport::Frame& frame) {
    const transport::NetworkHeader header = frame.network_header();
    if (const auto sent = addresses_in_request(frame)) {
        if (sent->source != header.source)
            return os::text("a request from ", sent->source, " has arrived from ", header.source);
        if (sent->destination == header.destination) return {};
        return os::text("a request for ", sent->destination, " has arrived at ",
                        header.destination);
    }
    const std::optional<fabric::QpRecord> qp = fabric.look_up(frame.packet.destination_qp);
    const bool is_connected = qp && qp->guid == adapter.guid && !qp->peer_address.is_unspecified();
    if (!is_connected || qp->peer_address == header.source) return {};
    return os::text("a frame for QP ", os::Hex{qp->qpn}, ", whose peer is ", qp->peer_address,
                    ", has arrived from ", header.source);
}

}  // namespace

void warn_of_bad_icrc(const fabric::Membership& fabric, OwnedPort& port,
                      const transport::Frame& frame) noexcept try {
    if (!port.bad_icrc_sources.should_log({frame.network_header().source, fabric.newest_member()}))
        return;
    constexpr std::string_view advice =
        "RoCE cannot cross NAT: use addresses that reach each other without it (in Docker, "
        "--network host), or a tunnel such as WireGuard";
    if (const std::string evidence = evidence_of_nat(fabric, port.adapter, frame);
        !evidence.empty()) {
        return os::warn(os::text("softhca: ", evidence,
                                 " with a wrong ICRC, so NAT lies between the two ends. ", advice));
    }
    // A short run cannot be told from a single frame.
    const bool may_be_gso_run = port.adapter.link_device.view().starts_with("net_af_");
    os::warn(os::text(
        "softhca: a frame from ", frame.network_header().source,
        " has a wrong ICRC: it was damaged, or NAT has changed its addresses or "
        "ports. ",
        advice,
        may_be_gso_run ? ". If it came from --link udp across a veth, it may be several frames in "
                         "one: on the sender, run `ethtool -K INTERFACE tx-udp-segmentation off`"
                       : ""));
} catch (const std::exception& error) {
    os::warn_of("softhca: a frame has a wrong ICRC, and its cause could not be looked up: ", error);
}

}  // namespace softhca::device
