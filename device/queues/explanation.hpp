#pragma once

#include <filesystem>
#include <string>

#include "fabric/membership.hpp"
#include "transport/host.hpp"

namespace softhca::device {

/// The failure's reason, with its values filled in.
std::string spell_out(const transport::Failure& failure);

/// Beyond a port, the peer's number may by chance be that of a QP in this fabric.
bool has_peer_in(const Membership& fabric, const QpRecord& qp, bool is_beyond_port);

/// Why a peer in this fabric has refused a request. `guess` is the transport's.
std::string explain_refusal(const Membership& fabric, const QpRecord& requester,
                            const std::string& guess);

/// For a QP that is connected to itself.
std::string explain_own_number(const QpRecord& qp);

/// For a number of which Membership::is_foreign() holds.
std::string explain_foreign_number(const Membership& fabric, std::uint32_t qpn);

/// What to add when a peer is not found in the fabric with this folder.
std::string advice_on_fabrics(const std::filesystem::path& folder);

/// For an adapter whose own port is down.
std::string why_port_is_down(const Adapter& adapter, bool is_by_fault);

/// What to add when an XRC request names an SRQ that is not here. Empty unless the number is
/// another process's.
std::string explain_missing_srq(const Membership& fabric, std::uint32_t number);

}  // namespace softhca::device
