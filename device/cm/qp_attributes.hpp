#pragma once

#include <infiniband/verbs.h>

#include "device/cm/cm_id.hpp"
#include "fabric/config/adapter.hpp"

// The QP attributes and address vectors that follow from an id's route and its peer's parameters.
namespace softhca::device::cm {

struct QpAttributes {
    ibv_qp_attr values{};
    int mask = 0;
};

/// For rdma_init_qp_attr. Throws EINVAL if the attributes for `state` are not known yet.
QpAttributes qp_attributes(const CmId& id, const fabric::Adapter& adapter, std::uint32_t state);

ibv_ah_attr address_of_peer(const CmId& id, const fabric::Adapter& adapter);
ibv_ah_attr address_of_group(const CmId& id, const fabric::Adapter& adapter,
                             const IpAddress& group);

}  // namespace softhca::device::cm
