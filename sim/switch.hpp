#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <vector>

#include "transport/bottleneck.hpp"
#include "transport/wire/ip_address.hpp"

namespace softhca::sim {

using transport::Duration;
using transport::Time;

inline constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

struct SwitchConfig {
    double rate = 0;  ///< of each port, in bits a second
    // The capacity of each port's queue
    std::size_t bytes = unlimited;
    std::size_t frames = unlimited;
    std::optional<transport::Marking> marking;
    /// A sender is paused once the switch holds more than this many of its bytes, until half have
    /// left.
    std::size_t pause_above = unlimited;

    bool has_flow_control() const { return pause_above != unlimited; }
};

/// An output-queued switch, with a drop-tail queue for each destination address.
class Switch {
public:
    struct Departure {
        Time end;
        std::uint64_t queued;  ///< bytes ahead of the frame
    };

    std::optional<Departure> admit(const SwitchConfig& config,
                                   const transport::IpAddress& destination, std::size_t size,
                                   Time now);
    /// Returns the length of the longest queue, in bytes.
    std::uint64_t longest_queue(Time now) const;

private:
    struct Queue {
        transport::IpAddress address;
        transport::Bottleneck link;
        std::deque<Time> departures;
    };

    std::vector<Queue> queues_;
};

}  // namespace softhca::sim
