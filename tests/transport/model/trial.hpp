#pragma once

#include <cstdint>
#include <vector>

#include "sim/network.hpp"
#include "transport/attributes.hpp"

namespace softhca::transport {

struct TrialOutcome {
    bool ran_to_end = false;  ///< every request succeeded
    bool met_faults = false;
    std::vector<sim::SentFrame> frames;
};

/// Runs the scenario of this seed, and compares what happened with a model that carries out the
/// requests one after another on plain memory. Throws if they differ.
TrialOutcome run_trial(std::uint64_t seed, const Design* design = nullptr,
                       ShortPath short_path = ShortPath::on);

}  // namespace softhca::transport
