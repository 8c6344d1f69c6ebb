#include "verbs-provider/cm/translation.hpp"

#include <algorithm>
#include <cstring>

#include "device/link/udp/sockets.hpp"
#include "device/queues/translation.hpp"
#include "os/error.hpp"

namespace softhca::provider::cm {
namespace {

using fabric::cm::ConnParam;
using fabric::cm::EventType;
using fabric::cm::QpKind;
using fabric::cm::SocketAddress;

sockaddr_in6 kernel_address(const SocketAddress& address, std::uint32_t scope) {
    return device::SocketAddress(address.ip, address.port, address.ip.is_link_local() ? scope : 0)
        .v6;
}

ib_uverbs_ah_attr kernel_ah_attr(const ibv_ah_attr& vector) {
    ib_uverbs_ah_attr result{.grh = {.sgid_index = vector.grh.sgid_index,
                                     .hop_limit = vector.grh.hop_limit,
                                     .traffic_class = vector.grh.traffic_class},
                             .dlid = vector.dlid,
                             .is_global = vector.is_global,
                             .port_num = vector.port_num};
    std::ranges::copy(vector.grh.dgid.raw, result.grh.dgid);
    return result;
}

template <typename Parameters>
Parameters with_private_data(Parameters parameters, const ConnParam& params) {
    std::ranges::copy(params.private_data(), parameters.private_data);
    parameters.private_data_len = params.private_size;
    return parameters;
}

/// An event gives the parameters from its reader's side, so the peer's initiator depth becomes the
/// reader's responder resources, and the reverse.
rdma_ucm_conn_param connection_parameters(const ConnParam& peer) {
    return {.qp_num = peer.qp,
            .srq = peer.has_srq,
            .responder_resources = peer.initiator_depth,
            .initiator_depth = peer.responder_resources,
            .flow_control = peer.flow_control,
            .retry_count = peer.retry_count,
            .rnr_retry_count = peer.rnr_retry_count};
}

}  // namespace

std::optional<SocketAddress> socket_address(const sockaddr_in6& address) {
    if (address.sin6_family == AF_UNSPEC) return std::nullopt;
    if (address.sin6_family != AF_INET && address.sin6_family != AF_INET6)
        throw os::Error(EINVAL, "an address must be of AF_INET or AF_INET6");
    device::SocketAddress given;
    given.v6 = address;
    return SocketAddress{given.ip(), given.port()};
}

QpKind qp_kind(const rdma_ucm_create_id& request) {
    switch (request.ps) {
    case RDMA_PS_TCP: return QpKind::rc;
    case RDMA_PS_UDP:
    case RDMA_PS_IPOIB: return QpKind::ud;
    case RDMA_PS_IB: break;
    default: throw os::Error(EINVAL, "there is no port space ", os::Hex{request.ps});
    }
    switch (request.qp_type) {
    case IBV_QPT_RC: return QpKind::rc;
    case IBV_QPT_UC: return QpKind::uc;
    case IBV_QPT_UD: return QpKind::ud;
    case IBV_QPT_XRC_SEND: return QpKind::xrc_send;
    case IBV_QPT_XRC_RECV: return QpKind::xrc_receive;
    default:
        throw os::Error(EINVAL, "a QP of type ",
                        device::name_of(static_cast<ibv_qp_type>(request.qp_type)),
                        " cannot be connected");
    }
}

ConnParam conn_param_of(const rdma_ucm_conn_param& parameters) {
    ConnParam result{.qp = parameters.qp_num & 0xffffff,
                     .qkey = parameters.qkey,
                     .responder_resources = parameters.responder_resources,
                     .initiator_depth = parameters.initiator_depth,
                     .flow_control = parameters.flow_control,
                     .retry_count = parameters.retry_count,
                     .rnr_retry_count = parameters.rnr_retry_count,
                     .has_srq = parameters.srq,
                     .private_size = parameters.private_data_len};
    std::copy_n(parameters.private_data, result.private_size, result.private_bytes.begin());
    return result;
}

rdma_ucm_query_route_resp route_response(const device::cm::CmId& id) {
    // UINT32_MAX means that the device has no index. With any other value, rdma-core 39 would not
    // match the device by its GUID.
    rdma_ucm_query_route_resp response{.ibdev_index = UINT32_MAX};
    if (id.has_address()) response.src_addr = kernel_address(id.binding.address, id.scope);
    if (id.has_destination()) response.dst_addr = kernel_address(id.route.destination, id.scope);
    if (id.binding.guid == 0) return response;
    response.node_guid = htobe64(id.binding.guid);
    response.port_num = 1;

    ib_user_path_rec& path = response.ib_route[0];
    path.pkey = htobe16(id.route.pkey);
    std::ranges::copy(id.route.local_gid.bytes, path.sgid);
    std::ranges::copy(id.route.remote_gid.bytes, path.dgid);
    if (!id.has_route()) return response;
    constexpr std::uint8_t exactly = 2;
    response.num_paths = path.reversible = path.numb_path = 1;
    path.mtu_selector = path.rate_selector = path.packet_life_time_selector = exactly;
    path.mtu = id.route.mtu;
    path.rate = IBV_RATE_100_GBPS;
    path.packet_life_time = std::max(id.route.ack_timeout, std::uint8_t{1}) - 1;
    path.slid = htobe16(id.route.local_lid);
    path.dlid = htobe16(id.route.remote_lid);
    path.hop_limit = id.route.has_lids() ? 0 : 64;
    path.traffic_class = id.route.traffic_class;
    return response;
}

ib_uverbs_qp_attr qp_response(const device::cm::QpAttributes& attributes) {
    const ibv_qp_attr& values = attributes.values;
    return {.qp_attr_mask = static_cast<std::uint32_t>(attributes.mask),
            .qp_state = values.qp_state,
            .path_mtu = values.path_mtu,
            .qkey = values.qkey,
            .rq_psn = values.rq_psn,
            .sq_psn = values.sq_psn,
            .dest_qp_num = values.dest_qp_num,
            .qp_access_flags = values.qp_access_flags,
            .ah_attr = kernel_ah_attr(values.ah_attr),
            .pkey_index = values.pkey_index,
            .max_rd_atomic = values.max_rd_atomic,
            .max_dest_rd_atomic = values.max_dest_rd_atomic,
            .min_rnr_timer = values.min_rnr_timer,
            .port_num = values.port_num,
            .timeout = values.timeout,
            .retry_cnt = values.retry_cnt,
            .rnr_retry = values.rnr_retry};
}

rdma_ucm_event_resp event_response(const device::cm::Event& event) {
    rdma_ucm_event_resp response{.uid = event.uid,
                                 .id = event.id,
                                 .event = static_cast<std::uint32_t>(event.type),
                                 .status = static_cast<std::uint32_t>(event.status)};
    const ConnParam& peer = event.params;
    if (event.type == EventType::user || event.type == EventType::internal) {
        std::memcpy(&response.param, &event.argument, sizeof event.argument);
    } else if (event.is_datagram) {
        response.param.ud = with_private_data(
            rdma_ucm_ud_param{peer.qp, peer.qkey, kernel_ah_attr(event.address)}, peer);
    } else {
        response.param.conn = with_private_data(connection_parameters(peer), peer);
    }
    return response;
}

}  // namespace softhca::provider::cm
