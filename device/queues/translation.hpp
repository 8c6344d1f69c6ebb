#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <string_view>

#include "transport/work.hpp"

// Conversions between the verbs' structures and the transport's.
namespace softhca::device {

/// Sets each field of `result` that this kind of request uses, whatever it held before.
void translate(const ibv_send_wr& request, transport::SendRequest& result);
void translate(const transport::Completion& completion, std::uint32_t qpn, ibv_wc& result);

/// Throws EOPNOTSUPP for a type that softhca does not have.
transport::Service service_of(ibv_qp_type type);

std::string_view name_of(transport::Status status);
std::string_view name_of(ibv_qp_state state);
/// Returns the number of a type that has no name.
std::string name_of(ibv_qp_type type);

}  // namespace softhca::device
