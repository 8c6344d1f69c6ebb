#pragma once

#include <infiniband/verbs.h>

#include "device/cm/cm_id.hpp"
#include "fabric/config/adapter.hpp"

// What an id knows, in the terms of the verbs.
namespace softhca::device::cm {

struct QpAttributes {
    ibv_qp_attr values{};
    int mask = 0;
};

/// What takes the id's QP to `state`. Throws EINVAL if that is not known yet.
QpAttributes qp_attributes(const Identifier& id, const Adapter& adapter, std::uint32_t state);

ibv_ah_attr address_of_peer(const Identifier& id, const Adapter& adapter);
ibv_ah_attr address_of_group(const Identifier& id, const Adapter& adapter, const IpAddress& group);

}  // namespace softhca::device::cm
