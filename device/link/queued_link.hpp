#pragma once

#include <memory>

#include "device/link/link.hpp"

namespace softhca::device {

/// Puts a bounded queue before a link, for frames whose sender cannot be held back. It takes
/// memory only while the link is full.
std::unique_ptr<Transmitter> with_queue(std::unique_ptr<Transmitter> link);

}  // namespace softhca::device
