#include "verbs-provider/verbs/objects.hpp"

namespace softhca::provider {
namespace {

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* vector) {
    return verb("ibv_create_ah", pd->context, [&](OpenDevice& device) -> ibv_ah* {
        return &device.ahs.create(device.pds.require(Pd::of(pd)).core, *vector);
    });
}

int destroy_ah(ibv_ah* ah) {
    return verb("ibv_destroy_ah", ah->context, [&](OpenDevice& device) {
        device.ahs.destroy(device.ahs.require(*static_cast<Ah*>(ah)));
    });
}

int attach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t lid) {
    return verb("ibv_attach_mcast", qp->context, [&](OpenDevice& device) {
        device.qps.require(Qp::of(qp)).core.attach(transport::IpAddress::from(gid->raw), lid);
    });
}

int detach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t lid) {
    return verb("ibv_detach_mcast", qp->context, [&](OpenDevice& device) {
        device.qps.require(Qp::of(qp)).core.detach(transport::IpAddress::from(gid->raw), lid);
    });
}

}  // namespace

void add_datagram_verbs(library::Ops& ops) {
    ops.create_ah = create_ah;
    ops.destroy_ah = destroy_ah;
    ops.attach_mcast = attach_mcast;
    ops.detach_mcast = detach_mcast;
}

}  // namespace softhca::provider
