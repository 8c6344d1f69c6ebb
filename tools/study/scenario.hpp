#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "sim/switch.hpp"
#include "transport/design/design.hpp"
#include "transport/work.hpp"

namespace softhca::study {

inline double seconds_in(Duration time) {
    return std::chrono::duration<double>(time).count();
}

/// One [[flow]] table, which gives each of its senders a connection to the receiver.
struct FlowPlan {
    std::vector<std::uint32_t> senders;
    std::uint32_t receiver = 0;
    transport::Operation operation = transport::Operation::write;
    std::vector<std::uint32_t> sizes;  ///< each message takes one at random
    std::size_t messages = sim::unlimited;
    std::uint32_t depth = 16;  ///< messages in flight at once
    Duration start{};
    Duration gap{};  ///< the mean of a random pause before each message
};

/// One run of a study.
struct Scenario {
    std::vector<std::string> choices;  ///< the value of each key that is swept

    Duration duration{};
    Duration warm_up{};
    std::uint64_t seed = 1;

    sim::SwitchConfig switch_config{.bytes = 4 << 20};
    Duration delay = std::chrono::microseconds(1);  ///< of each link
    double loss = 0;
    std::uint64_t drop_every = 0;

    std::uint32_t mtu = 4096;
    std::string congestion = "none";
    std::string recovery = "go-back-n";
    std::uint8_t timeout = 14;
    std::uint8_t retries = 7;

    std::vector<FlowPlan> flows;

    transport::Design design() const;
    std::size_t largest_frame() const;
    /// The largest number of hosts that send to any one host.
    std::size_t fan_in() const;
    /// The bytes by which a host's data can overshoot the threshold before a pause stops it.
    std::size_t headroom() const;
};

struct Study {
    std::string title = "softhca study";
    std::vector<std::string> swept_keys;
    std::vector<Scenario> runs;
};

/// Reads a study file. A mistake is thrown as an os::Error that names the line and what to write.
Study read_study(const std::filesystem::path& file);

}  // namespace softhca::study
