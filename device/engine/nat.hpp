#pragma once

#include "device/engine/owned_port.hpp"

namespace softhca::device {

/// Warns that a frame from the network has a wrong ICRC, unless its source has had a recent
/// warning. The ICRC covers the addresses and UDP ports, so NAT breaks it, and only the receiver
/// can tell.
[[gnu::cold, gnu::noinline]] void warn_of_bad_icrc(const fabric::Membership& fabric,
                                                   OwnedPort& port,
                                                   const transport::Frame& frame) noexcept;

}  // namespace softhca::device
