#include "daemon/mad/carrier.hpp"

#include "daemon/adapters/addressing.hpp"

namespace softhca::fabric::mad {
namespace {

using device::Adapter;
using device::Direction;
using transport::IpAddress;
using transport::mad::smi_qp;

/// The GID that was asked for, or else the first that can reach `to`.
IpAddress source_for(const Adapter& adapter, std::size_t index, const IpAddress& to) {
    const auto suits = [&](const IpAddress& gid) {
        return !gid.is_unspecified() && gid.is_v4() == to.is_v4() &&
               gid.is_link_local() == to.is_link_local();
    };
    if (index < adapter.gids.size() && suits(adapter.gids[index])) return adapter.gids[index];
    const auto* found = std::ranges::find_if(adapter.gids, suits);
    return found != adapter.gids.end() ? *found : IpAddress{};
}

/// A full member's entry goes before a limited one's.
std::optional<std::uint16_t> index_of_pkey(const device::EndPort& port, std::uint16_t pkey) {
    std::optional<std::uint16_t> best;
    for (std::uint16_t index = 0; const std::uint16_t own : port.pkeys) {
        if (transport::pkeys_match(own, pkey) && (!best || own > port.pkeys[*best])) best = index;
        ++index;
    }
    return best;
}

}  // namespace

Carrier::Carrier(EventLoop& loop, const Adapters& adapters, Ports& ports, Subnet& subnet,
                 const os::Descriptor& folder, Ends ends)
    : adapters_(adapters),
      ports_(ports),
      subnet_(subnet),
      tap_(loop, folder, device::QpType::ud),
      ends_(std::move(ends)),
      held_(loop, [this](Held due) { go_on(due.guid, std::move(due.transit)); }) {
    ports_.on_other_frame(std::bind_front(&Carrier::take_frame, this));
    subnet_.on_delivery(std::bind_front(&Carrier::take_from_subnet, this));
    subnet_.on_malformed([this](std::uint64_t sender, const auto& /*datagram*/) {
        ends_.count_drop(sender, device::Counter::malformed);
    });
}

const Adapter* Carrier::adapter_of(std::uint64_t guid) const {
    return adapters_.find([&](const Adapter& one) { return one.guid == guid; });
}

void Carrier::send(std::uint64_t guid, Owner* owner, const transport::mad::Parcel& parcel) {
    const Address& to = parcel.address;
    const Adapter* adapter = adapter_of(guid);
    const bool is_on_subnet = adapter == nullptr || adapter->is_infiniband();
    const bool is_smp = to.qp == smi_qp;
    if (to.qp > transport::mad::gsi_qp) return;
    if (is_on_subnet ? to.lid == 0 && !is_smp : to.has_grh == 0 || is_smp)
        return ends_.receive(guid, {.qp = to.qp}, parcel.mad);

    auto transit = is_on_subnet ? address_on_subnet(guid, to) : address_on_ethernet(*adapter, to);
    if (!transit) return;
    Datagram& datagram = transit->datagram;
    datagram.header.traffic_class = to.traffic_class;
    datagram.header.flow_label = to.flow_label & transport::layout::ipv6::flow_label_mask;
    // On Ethernet, unicast has the IP route's hop limit, as with any address handle.
    const bool may_choose_hop_limit = is_on_subnet || to.gid.is_multicast();
    if (may_choose_hop_limit && to.hop_limit != 0) datagram.header.hop_limit = to.hop_limit;
    datagram.source_qp = datagram.destination_qp = to.qp;
    datagram.mad = parcel.mad;
    cross_tap(guid, owner, std::move(*transit));
}

std::optional<Transit> Carrier::address_on_subnet(std::uint64_t guid, const Address& to) const {
    const device::EndPort* port = subnet_.state().find(guid);
    if (port == nullptr || to.pkey_index >= port->pkeys.size()) return std::nullopt;
    Transit transit;
    transport::NetworkHeader& header = transit.datagram.header;
    header.routing = transport::Routing::local;
    header.local = {static_cast<std::uint16_t>(port->lid | port->path_bits(to.path_bits)), to.lid,
                    static_cast<std::uint8_t>(to.service_level & 0xf)};
    if (to.qp == smi_qp) return transit;

    if (to.has_grh != 0) {
        if (to.gid_index >= device::guid_table_size) return std::nullopt;
        header.routing = transport::Routing::global;
        header.source = port->gid(to.gid_index);
        header.destination = to.gid;
    }
    transit.datagram.pkey = port->pkeys[to.pkey_index];
    if (const device::EndPort* peer = subnet_.state().at_lid(to.lid)) transit.peer = peer->address;
    return transit;
}

std::optional<Transit> Carrier::address_on_ethernet(const Adapter& from, const Address& to) const {
    Transit transit{.peer = to.gid};
    transport::NetworkHeader& header = transit.datagram.header;
    header.source = source_for(from, to.gid_index, to.gid);
    header.destination = to.gid;
    const Adapter* neighbour = neighbour_at(from, to.gid);
    if (neighbour != nullptr && to.gid == neighbour->gids[0]) transit.peer = neighbour->gids[1];
    // Default adapters share their addresses, so only link-local GIDs tell them apart.
    if (neighbour != nullptr && neighbour->guid != from.guid &&
        (is_default(from) || is_default(*neighbour))) {
        header.source = from.gids[0];
        header.destination = neighbour->gids[0];
    }
    if (header.source.is_unspecified()) return std::nullopt;
    return transit;
}

const Adapter* Carrier::neighbour_at(const Adapter& from, const IpAddress& address) const {
    if (from.has_port()) return from.has_gid(address) ? &from : nullptr;
    const auto has_it = [&](const Adapter& one) { return !one.has_port() && one.has_gid(address); };
    const Adapter* named =
        adapters_.find([&](const Adapter& one) { return has_it(one) && !is_default(one); });
    if (named != nullptr) return named;
    return has_it(from) ? &from : adapters_.find(has_it);
}

void Carrier::take_frame(const Adapter& adapter, transport::Bytes bytes) {
    transport::Frame frame;
    const bool is_sound = parse_frame(bytes, frame) == transport::Verdict::sound;
    const auto datagram = is_sound ? transport::mad::unwrap(frame) : std::nullopt;
    if (!datagram) return ends_.count_drop(adapter.guid, device::Counter::malformed);
    cross_tap(adapter.guid, ends_.owner_of(adapter.guid, datagram->mad),
              {Direction::in, *datagram, {bytes.begin(), bytes.end()}, datagram->header.source});
}

void Carrier::take_from_subnet(std::uint64_t guid, const Datagram& datagram) {
    Transit transit{Direction::in, datagram};
    if (const device::EndPort* peer = subnet_.state().at_lid(datagram.header.local.source))
        transit.peer = peer->address;
    cross_tap(guid, ends_.owner_of(guid, datagram.mad), std::move(transit));
}

void Carrier::cross_tap(std::uint64_t guid, Owner* owner, Transit transit) {
    const Adapter* adapter = tap_.catch_up() ? adapter_of(guid) : nullptr;
    if (adapter == nullptr) return go_on(guid, std::move(transit));

    if (transit.frame.empty()) transit.frame = wrap(transit.datagram);
    if (transit.datagram.destination_qp == smi_qp) {
        if (owner != nullptr && owner->subnet_management)
            owner->subnet_management->pass(*adapter, transit, EventLoop::Clock::now());
        return go_on(guid, std::move(transit));
    }
    const Passage passage =
        tap_.pass(owner != nullptr ? &*owner->general : nullptr, *adapter, transit);
    held_.pass(passage, {guid, std::move(transit)});
}

void Carrier::go_on(std::uint64_t guid, Transit transit) {
    if (transit.direction == Direction::out) return transmit(guid, std::move(transit));
    if (transit.is_corrupt) return ends_.count_drop(guid, device::Counter::bad_icrc);
    arrive(guid, transit.datagram);
}

void Carrier::transmit(std::uint64_t guid, Transit transit) {
    const transport::NetworkHeader& header = transit.datagram.header;
    if (header.is_infiniband()) {
        if (!transit.is_corrupt) return subnet_.send(guid, transit.datagram);
        if (const device::EndPort* peer = subnet_.state().at_lid(header.local.destination))
            ends_.count_drop(peer->guid, device::Counter::bad_icrc);
        return;
    }
    const Adapter* from = adapter_of(guid);
    if (from == nullptr) return;
    if (from->is_beyond_port(header.destination))
        return ports_.transmit(guid,
                               transit.frame.empty() ? wrap(transit.datagram) : transit.frame);
    const Adapter* to = neighbour_at(*from, header.destination);
    if (to == nullptr) return;
    transit.direction = Direction::in;
    transit.peer = header.source == from->gids[0] ? from->gids[1] : header.source;
    Owner* owner = ends_.owner_of(to->guid, transit.datagram.mad);
    cross_tap(to->guid, owner, std::move(transit));
}

void Carrier::arrive(std::uint64_t guid, const Datagram& datagram) {
    const transport::NetworkHeader& header = datagram.header;
    Address from{.qp = datagram.source_qp,
                 .lid = header.local.source,
                 .service_level = header.local.service_level};
    const device::EndPort* port = header.is_infiniband() ? subnet_.state().find(guid) : nullptr;
    const Adapter* adapter = header.is_infiniband() ? nullptr : adapter_of(guid);
    if (port == nullptr && adapter == nullptr) return;

    if (header.routing != transport::Routing::local) {
        from.has_grh = 1;
        from.gid = header.source;
        from.flow_label = header.flow_label;
        from.traffic_class = header.traffic_class;
        const auto gid = [&](std::size_t i) {
            return port != nullptr ? port->gid(i) : adapter->gids[i];
        };
        const std::size_t count = port != nullptr ? device::guid_table_size : adapter->gids.size();
        while (from.gid_index < count && gid(from.gid_index) != header.destination)
            ++from.gid_index;
        if (from.gid_index == count) return ends_.count_drop(guid, device::Counter::stray);
    }
    if (port != nullptr)
        from.path_bits = static_cast<std::uint8_t>(port->path_bits(header.local.destination));
    if (datagram.destination_qp != smi_qp) {
        static const device::EndPort unpartitioned;
        const auto index = index_of_pkey(port != nullptr ? *port : unpartitioned, datagram.pkey);
        if (!index) return ends_.count_drop(guid, device::Counter::bad_pkey);
        from.pkey_index = *index;
    }
    ends_.receive(guid, from, datagram.mad);
}

}  // namespace softhca::fabric::mad
