#pragma once

// The C library's socket addresses must come before the kernel's.
#include <netinet/in.h>
// This comment keeps clang-format from sorting the two.
#include <rdma/rdma_user_cm.h>

#include <optional>

#include "device/cm/qp_attributes.hpp"

// Conversions between the structures of the kernel's rdma_cm device and ours.
namespace softhca::provider::cm {

/// Empty for AF_UNSPEC. Throws for any other family than IPv4 and IPv6.
std::optional<fabric::cm::SocketAddress> socket_address(const sockaddr_in6& address);
fabric::cm::QpKind qp_kind(const rdma_ucm_create_id& request);
fabric::cm::ConnParam conn_param_of(const rdma_ucm_conn_param& parameters);

rdma_ucm_query_route_resp route_response(const device::cm::CmId& id);
ib_uverbs_qp_attr qp_response(const device::cm::QpAttributes& attributes);
rdma_ucm_event_resp event_response(const device::cm::Event& event);

}  // namespace softhca::provider::cm
