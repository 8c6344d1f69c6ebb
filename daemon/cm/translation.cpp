#include "daemon/cm/translation.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include "transport/attributes.hpp"

namespace softhca::fabric::cm {
namespace {

namespace wire = transport::cm;
using device::cm::EventType;
using device::cm::Offer;
using device::cm::QpKind;

constexpr std::uint8_t xrc_transport = 1;

/// A sound client sends no more than fits.
void put_private(transport::MutableBytes field, const Offer& offer) {
    wire::put_private_data(field, offer.private_data());
}

Offer with_private(Offer offer, transport::Bytes field) {
    std::ranges::copy(field, offer.private_bytes.begin());
    offer.private_size = static_cast<std::uint8_t>(field.size());
    return offer;
}

template <typename Message>
Message addressed(Message message, const device::cm::Connect& request) {
    const device::cm::SocketAddress& source = request.binding.address;
    const device::cm::SocketAddress& destination = request.route.destination;
    message.pkey = request.route.pkey;
    message.service_id = wire::ServicePort{request.binding.space, destination.port}.service_id();
    wire::IpHeader{source.ip, destination.ip, source.port}.write(message.private_data.data());
    put_private(std::span(message.private_data).subspan(wire::IpHeader::size), request.offer);
    return message;
}

/// The fields that a REQ and a REP have in common.
template <typename Message>
Message message_for(const Offer& offer) {
    return {.qp = offer.qp,
            .starting_psn = offer.starting_psn,
            .responder_resources = offer.responder_resources,
            .initiator_depth = offer.initiator_depth,
            .flow_control = offer.flow_control != 0,
            .has_srq = offer.has_srq != 0,
            .rnr_retry_count = offer.rnr_retry_count};
}

template <typename Message>
Offer offer_in(const Message& message) {
    return {.qp = message.qp,
            .starting_psn = message.starting_psn,
            .responder_resources = message.responder_resources,
            // Programs accept with the figures that they were asked for.
            .initiator_depth = std::min(message.initiator_depth, transport::max_rd_atomic_limit),
            .flow_control = message.flow_control,
            .rnr_retry_count = message.rnr_retry_count,
            .has_srq = message.has_srq};
}

template <typename Message>
std::optional<device::cm::Request> with_addresses(device::cm::Request request,
                                                  const Message& message) {
    const auto port = wire::ServicePort::from(message.service_id);
    const auto header = wire::IpHeader::parse(message.private_data);
    if (!port || !header) return std::nullopt;
    request.binding.space = port->space;
    request.binding.address = {header->destination, port->port};
    request.route.destination = {header->source, header->source_port};
    request.offer =
        with_private(request.offer, std::span(message.private_data).subspan(wire::IpHeader::size));
    return request;
}

}  // namespace

wire::Req req_for(const device::cm::Connect& request) {
    const Offer& offer = request.offer;
    auto req = message_for<wire::Req>(offer);
    if (offer.qp_kind == QpKind::uc) req.transport = wire::TransportType::uc;
    if (offer.qp_kind == QpKind::xrc_send) {
        req.transport = wire::TransportType::extended;
        req.extended_transport = xrc_transport;
    }
    req.retry_count = offer.retry_count;
    req.mtu = request.route.mtu;
    req.path = {.local_gid = request.route.local_gid,
                .remote_gid = request.route.remote_gid,
                .traffic_class = request.route.traffic_class,
                .ack_timeout = request.route.ack_timeout};
    if (request.route.has_lids()) {
        req.path.local_lid = request.route.local_lid;
        req.path.remote_lid = request.route.remote_lid;
        req.path.hop_limit = 0;
        req.path.is_subnet_local = true;
    }
    return addressed(req, request);
}

wire::SidrReq sidr_req_for(const device::cm::Connect& request) {
    return addressed(wire::SidrReq{}, request);
}

wire::Rep rep_for(const Offer& offer) {
    auto rep = message_for<wire::Rep>(offer);
    put_private(rep.private_data, offer);
    return rep;
}

wire::SidrRep sidr_rep_for(const Offer& offer) {
    wire::SidrRep rep{.qp = offer.qp, .qkey = offer.qkey};
    put_private(rep.private_data, offer);
    return rep;
}

std::optional<device::cm::Request> request_from(std::uint64_t guid, const wire::Event& event) {
    device::cm::Request request{.binding = {.guid = guid},
                                .route = {event.local_address, event.remote_address}};
    if (!event.message) return std::nullopt;
    if (const auto* sidr = std::get_if<wire::SidrReq>(&*event.message)) {
        request.route.pkey = sidr->pkey;
        request.offer.qp_kind = QpKind::ud;
        return with_addresses(request, *sidr);
    }
    const auto& req = std::get<wire::Req>(*event.message);
    request.route.pkey = req.pkey;
    request.route.mtu = req.mtu;
    request.route.traffic_class = req.path.traffic_class;
    request.route.ack_timeout = req.path.ack_timeout;
    request.offer = offer_in(req);
    request.offer.retry_count = req.retry_count;
    if (req.transport == wire::TransportType::uc) request.offer.qp_kind = QpKind::uc;
    if (req.transport == wire::TransportType::extended) request.offer.qp_kind = QpKind::xrc_send;
    return with_addresses(request, req);
}

device::cm::Notice notice_from(const wire::Event& event) {
    const wire::Message* message = event.message ? &*event.message : nullptr;
    if (const auto* rep = std::get_if<wire::Rep>(message)) {
        return {.type = EventType::connect_response,
                .offer = with_private(offer_in(*rep), rep->private_data)};
    }
    if (const auto* rep = std::get_if<wire::SidrRep>(message)) {
        const bool is_accepted = rep->status == wire::SidrStatus::success;
        return {.type = is_accepted ? EventType::established : EventType::unreachable,
                .status = static_cast<std::int32_t>(rep->status),
                .offer = with_private({.qp = rep->qp, .qkey = rep->qkey}, rep->private_data)};
    }
    const auto* rej = std::get_if<wire::Rej>(message);
    if (rej != nullptr && event.kind == wire::EventKind::rejected) {
        return {.type = EventType::rejected,
                .status = static_cast<std::int32_t>(rej->reason),
                .offer = with_private({}, rej->private_data)};
    }
    switch (event.kind) {
    case wire::EventKind::established: return {.type = EventType::established};
    case wire::EventKind::disconnected: return {.type = EventType::disconnected};
    case wire::EventKind::time_wait_exit: return {.type = EventType::time_wait_exit};
    default: return {.type = EventType::unreachable, .status = -ETIMEDOUT};
    }
}

device::cm::Keepsake keepsake_of(const wire::Record& record) {
    return std::bit_cast<device::cm::Keepsake>(record);
}

wire::Record record_in(device::cm::Keepsake keepsake) {
    keepsake[offsetof(wire::Record, is_active)] &= 1;  // whatever the client sent, it is a bool
    return std::bit_cast<wire::Record>(keepsake);
}

}  // namespace softhca::fabric::cm
