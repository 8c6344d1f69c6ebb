#pragma once

#include <cstddef>

#include "transport/design/scheme.hpp"

namespace softhca::transport {

/// Sets the rate at which one QP may send.
class CongestionControl {
public:
    using Part = CongestionControl;

    virtual ~CongestionControl() = default;

    /// The rate in bits a second, which must be above 0. It is called for each data frame.
    virtual double rate(Time now) = 0;
    virtual void on_sent(std::size_t /*bytes*/, Time /*now*/) {}
    /// A CNP has come: the peer has seen a frame that a switch had marked.
    virtual void on_notification(Time /*now*/) {}
    virtual void on_acknowledgement(Time /*now*/) {}
    /// A NAK or a time-out.
    virtual void on_loss(Time /*now*/) {}
};

/// The scheme's constructor gets the line rate as its second argument.
using CongestionScheme = Scheme<CongestionControl, double>;

/// Each file in congestion/ defines one, under the file's name.
std::span<const CongestionScheme> congestion_schemes();

namespace congestion {
extern const CongestionScheme SOFTHCA_CONGESTION_SCHEMES;
}

}  // namespace softhca::transport
