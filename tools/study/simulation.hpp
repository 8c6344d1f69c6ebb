#pragma once

#include <vector>

#include "tools/study/model_host.hpp"
#include "tools/study/scenario.hpp"

namespace softhca::study {

/// What one connection did after the warm-up.
struct FlowOutcome {
    std::uint32_t from = 0;
    std::uint32_t to = 0;
    double bytes = 0;             ///< of payload that was delivered
    std::vector<Duration> times;  ///< from posting to completion, for each message
    std::vector<Duration> waits;  ///< the time since posting, for those in flight at the end
    double unfinished = 0;        ///< those in flight, and any that were not yet posted
    Duration stall_time{};        ///< how long neither end has had a frame while messages waited
    bool is_endless = false;
    bool is_repeating = false;  ///< it keeps starting a message over
    Duration last_completion{};
    TransportCounts counts;
    bool has_failed = false;
};

struct Sample {
    double time;     ///< in seconds
    double goodput;  ///< in bits a second, since the last sample
    double queue;    ///< the longest queue in bytes, as a mean since the last sample
    double unfinished;
};

struct Outcome {
    Duration measured{};
    std::vector<FlowOutcome> flows;
    sim::NetworkCounts network;
    sim::NetworkCounts in_warm_up;  ///< which can explain what follows it
    double mean_queue = 0;
    std::vector<Sample> samples;  ///< including those of the warm-up

    /// Whether the network counted any of these events, during the warm-up or after it.
    bool has(std::uint64_t sim::NetworkCounts::*count) const {
        return in_warm_up.*count + network.*count > 0;
    }
};

/// The same scenario always has the same outcome.
Outcome simulate(const Scenario& run);

}  // namespace softhca::study
