#pragma once

#include "fabric/membership.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {

/// Tells the user of a frame from the network whose ICRC is wrong. The ICRC covers the addresses
/// and UDP ports, so that is how NAT shows, and only the receiver sees it.
[[gnu::cold]] void warn_of_bad_icrc(const Membership& fabric, const Adapter& adapter,
                                    const transport::Frame& frame) noexcept;

}  // namespace softhca::device
