#pragma once

#include <infiniband/verbs.h>

#include "device/context/context.hpp"

namespace softhca::device {

/// What ibv_modify_qp makes of a QP's attributes, its state included. Throws EINVAL, and names the
/// cause, for a transition that does not exist, a missing or surplus attribute, or a bad value.
ibv_qp_attr modified(const Context& context, ibv_qp_type type, ibv_qp_attr current,
                     const ibv_qp_attr& changes, int mask);

}  // namespace softhca::device
