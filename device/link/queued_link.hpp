#pragma once

#include <memory>

#include "device/link/link.hpp"

namespace softhca::device {

/// Puts a bounded queue in front of a link, for frames from the network, which has no flow control.
/// It takes memory only while the link is full.
std::unique_ptr<Transmitter> with_queue(std::unique_ptr<Transmitter> link);

}  // namespace softhca::device
