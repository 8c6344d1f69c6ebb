#pragma once

#include <cstdint>

#include "os/descriptor.hpp"

namespace softhca::os {

/// The kernel's count of the times that a network interface has lost its carrier, however briefly.
class CarrierLosses {
public:
    /// The interface is one of the calling thread's network namespace.
    explicit CarrierLosses(unsigned interface);

    /// Since this was made. It stands still if the kernel does not tell.
    std::uint64_t count();

private:
    std::uint32_t ask();

    unsigned interface_;
    Descriptor socket_;
    std::uint32_t latest_ = 0;
    std::uint32_t first_ = ask();
};

}  // namespace softhca::os
