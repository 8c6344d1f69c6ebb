#pragma once

#include <infiniband/verbs.h>

#include "device/context/context.hpp"
#include "device/object_lock.hpp"

namespace softhca::device {

/// Returns the attributes, with the state, that ibv_modify_qp gives a QP whose attributes are
/// `current`. Throws an error that names the cause if the transition does not exist, an attribute
/// is missing or not allowed, or a value is bad.
ibv_qp_attr checked_transition(const Context& context, ibv_qp_type type, ibv_qp_attr current,
                               const ibv_qp_attr& changes, int mask)
    REQUIRES_SHARED(the_object_lock);

}  // namespace softhca::device
