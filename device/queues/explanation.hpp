#pragma once

#include <filesystem>
#include <string>

#include "fabric/membership.hpp"
#include "transport/host.hpp"

// The parts of error messages that QPs and rdma_cm have in common.
namespace softhca::device {

/// The failure's reason, with its values filled in.
std::string reason_of(const transport::Failure& failure);

/// Whether the QP's peer is in this fabric. Beyond a port, the peer's number may by chance be that
/// of a QP here, so the address must match too.
bool has_peer_in(const fabric::Membership& fabric, const fabric::QpRecord& qp, bool is_beyond_port);

/// For a QP that is connected to itself.
std::string explain_own_number(const fabric::QpRecord& qp);

/// For a QP number that this fabric has never given out, as Membership::is_foreign() tells.
std::string explain_foreign_number(const fabric::Membership& fabric, std::uint32_t qpn);

/// What to add when a peer is not found in the fabric with this folder.
std::string advice_on_fabrics(const std::filesystem::path& folder);

/// For an adapter whose own port is down.
std::string why_port_is_down(const fabric::Adapter& adapter, bool is_by_fault);

}  // namespace softhca::device
