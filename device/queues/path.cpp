#include "device/queues/path.hpp"

#include <algorithm>

#include "device/limits.hpp"

namespace softhca::device {

Path Path::resolve(const Context& context, const ibv_ah_attr& vector) {
    if (vector.is_global == 0) {
        throw os::Error(EINVAL, "RoCE needs ah_attr.is_global = 1 and a GID (try -g 1)");
    }
    limits::require("ah_attr.port_num", vector.port_num, only_port, only_port);
    const ibv_global_route& route = vector.grh;
    const Adapter& adapter = context.adapter();
    if (route.sgid_index >= adapter.gids.size() ||
        adapter.gids[route.sgid_index].is_unspecified()) {
        throw os::Error(EINVAL, "sgid_index ", +route.sgid_index, " names no GID (try 1)");
    }
    const auto destination = transport::IpAddress::from(route.dgid.raw);
    // Programs make up IPv6 groups, whichever GID they send from.
    const bool is_v6_group = destination.is_multicast() && !destination.is_v4();
    const bool needs_link_local = is_v6_group && adapter.gids[route.sgid_index].is_v4();
    const transport::IpAddress& source = adapter.gids[needs_link_local ? 0 : route.sgid_index];
    if (destination.is_unspecified()) {
        throw os::Error(EINVAL, "ah_attr.grh.dgid is empty; RoCE needs the peer's GID (try -g 1)");
    }
    if (source.is_v4() != destination.is_v4()) {
        throw os::Error(EINVAL, "GID ", +route.sgid_index, " is ", source, ", which cannot reach ",
                        destination, "; use the same GID index at both ends");
    }

    return {{.source = source,
             .destination = destination,
             .traffic_class = route.traffic_class,
             .hop_limit = route.hop_limit,
             .flow_label = route.flow_label & IB_GRH_FLOWLABEL_MASK},
            port_towards(adapter, destination)};
}

std::uint64_t port_towards(const Adapter& adapter, const transport::IpAddress& destination) {
    return adapter.is_beyond_port(destination) ? adapter.guid : 0;
}

std::uint16_t source_port(std::uint32_t flow_label, std::uint32_t own_qpn,
                          std::uint32_t remote_qpn) {
    if (flow_label == 0) flow_label = (own_qpn + remote_qpn) * 0x9e3779b1 >> 12;
    return ibv_flow_label_to_udp_sport(flow_label);
}

}  // namespace softhca::device
