#pragma once

#include <cstdint>

#include "os/descriptor.hpp"

namespace softhca::os {

/// The kernel's count of the times that a network interface has lost its carrier, however briefly.
class CarrierLosses {
public:
    /// The interface is one of the calling thread's network namespace.
    explicit CarrierLosses(unsigned interface);

    /// The losses since construction. The count stays the same if the kernel does not answer.
    std::uint64_t count() { return query_kernel() - first_; }

private:
    std::uint32_t query_kernel();

    unsigned interface_;
    Descriptor socket_;
    std::uint32_t latest_ = 0;
    std::uint32_t first_ = query_kernel();
};

}  // namespace softhca::os
