#pragma once

#include <string>

#include "device/client/membership.hpp"
#include "transport/host.hpp"

namespace softhca::device {

/// The failure's reason, with its values filled in.
std::string spell_out(const transport::Failure& failure);

/// What the fabric knows of the peer's part in a requester's failure. It may be nothing.
std::string peers_part(const Membership& fabric, const QpRecord& requester,
                       transport::Status status, bool is_beyond_port);

/// What to add when an XRC request names an SRQ that is not here. Empty unless the number is
/// another process's.
std::string explain_missing_srq(const Membership& fabric, std::uint32_t number);

}  // namespace softhca::device
