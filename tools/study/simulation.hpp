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
    std::vector<Duration> times;  ///< that each completed message took from its posting
    std::vector<Duration> waits;  ///< the same so far, for those under way at the end
    double unfinished = 0;        ///< those, and any that the flow had yet to post
    Duration silence{};  ///< for which these have waited without a frame reaching either end
    bool is_endless = false;
    bool is_repeating = false;  ///< it keeps starting a message over
    Duration last_completion{};
    TransportCounts counts;
    bool has_failed = false;
};

struct Sample {
    double time;     ///< in seconds
    double goodput;  ///< in bits a second, since the last sample
    double queue;    ///< the longest, in bytes: its mean since then
    double unfinished;
};

/// What the network did at any time, since the warm-up too can explain what follows it.
struct Symptoms {
    bool drops = false;
    bool overflows = false;
    bool marks = false;
    bool pauses = false;
};

struct Outcome {
    Duration measured{};
    std::vector<FlowOutcome> flows;
    NetworkCounts network;
    Symptoms symptoms;
    double mean_queue = 0;
    std::vector<Sample> samples;  ///< of the warm-up too
};

/// The same scenario always has the same outcome.
Outcome simulate(const Scenario& run);

}  // namespace softhca::study
