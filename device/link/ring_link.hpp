#pragma once

#include <memory>

#include "device/clock.hpp"
#include "device/link/link.hpp"
#include "os/descriptor.hpp"

namespace softhca::device {

/// Makes a ring and offers it to whoever is at the other end of `socket`. It can be written at
/// once. The reader gets `port_guid` from Receiver::port_guid.
std::unique_ptr<Transmitter> create_ring(os::Descriptor socket, std::uint64_t port_guid = 0,
                                         Clock clock = {});

/// Opens the reading end. It has no frames until its doorbell has been read for the first time.
std::unique_ptr<Receiver> accept_ring(os::Descriptor socket);

}  // namespace softhca::device
