#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <vector>

#include "transport/bottleneck.hpp"
#include "transport/wire/ip_address.hpp"

namespace softhca::study {

using transport::Duration;
using transport::Time;

inline constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

struct SwitchDesign {
    double rate = 0;  ///< of each port, in bits a second
    // What the queue of one port holds
    std::size_t bytes = unlimited;
    std::size_t frames = unlimited;
    std::optional<transport::Marking> marking;
    /// A sender is paused while the switch holds more than this of its frames, until half has gone.
    std::size_t pause_above = unlimited;

    bool has_flow_control() const { return pause_above != unlimited; }
};

/// A queue before each address, which drops the frames that find it full.
class Switch {
public:
    struct Passage {
        Time end;
        std::uint64_t queued;  ///< bytes ahead of the frame
    };

    std::optional<Passage> admit(const SwitchDesign& design,
                                 const transport::IpAddress& destination, std::size_t size,
                                 Time now);
    /// In bytes.
    std::uint64_t longest_queue(Time now) const;

private:
    struct Queue {
        transport::IpAddress address;
        transport::Bottleneck link;
        std::deque<Time> departures;
    };

    std::vector<Queue> queues_;
};

}  // namespace softhca::study
