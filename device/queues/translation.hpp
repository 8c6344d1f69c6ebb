#pragma once

#include <infiniband/verbs.h>

#include <string>
#include <string_view>

#include "transport/work.hpp"

// Between the verbs' structures and the transport's.
namespace softhca::device {

/// Sets all that matters to this kind of request, and reads nothing.
void translate(const ibv_send_wr& request, transport::SendRequest& result);
void translate(const transport::Completion& completion, std::uint32_t qpn, ibv_wc& result);

std::string_view name_of(transport::Status status);
std::string_view name_of(ibv_qp_state state);
/// Its number, if it has no name.
std::string name_of(ibv_qp_type type);

}  // namespace softhca::device
