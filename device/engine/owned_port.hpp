#pragma once

#include <span>

#include "device/engine/gate.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {

/// What the owner of a port does for the other processes of its adapter.
class Relay {
public:
    explicit Relay(Outputs& outputs) : outputs_(outputs) {}

    /// Whether a frame from the network may come in. Local QPs trust the adapter's own addresses.
    [[gnu::noinline]] static bool admits(const Gate& gate, const transport::Frame& frame);

    /// Passes on frames from the port, all for one QP that is not this process's. Returns how many
    /// were for nobody.
    [[gnu::noinline]] std::size_t inward(Gate& gate, std::span<const transport::Frame> frames,
                                         std::span<const transport::Bytes> bytes);

    /// Moves a burst from another process's ring to the port, as far as that has room.
    [[gnu::noinline]] std::size_t outward(Receiver& ring, const Gate& gate);
    bool is_congested(const Gate& gate) const { return outputs_.has_backlog(*gate.outlet); }

private:
    void count_missed(Gate& gate, std::size_t frames);

    Outputs& outputs_;
};

}  // namespace softhca::device
