#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <span>

#include "tools/cli/map/paths.hpp"

namespace softhca::device {
class ProcessState;
}

namespace softhca::cli {

/// Sends echo requests from the adapters' management ports. An open port keeps its adapter in use,
/// so none stays open between two calls.
class Prober {
public:
    /// A path with a longer round trip counts as not answering.
    static constexpr std::chrono::milliseconds longest_round_trip{500};

    struct Options {
        unsigned samples;  ///< the number of probes for each path that answers
        /// The wait after the last probe. An expected path gets up to longest_round_trip.
        std::chrono::milliseconds timeout;
    };

    explicit Prober(const fabric::Settings& settings);
    ~Prober();

    /// Probes the paths, and fills in their results. `sent` stays 0 for one that cannot be probed.
    void measure(std::span<Path> paths, Options probing);
    /// Drops the state for an adapter that has left, since it may come back with other options.
    void forget(std::uint64_t guid);

private:
    /// Returns null for the default adapter of another network namespace, which we cannot open.
    device::ProcessState* process_state_for(const Node& node);

    fabric::Settings settings_;
    std::map<std::uint64_t, std::unique_ptr<device::ProcessState>> process_states_;  ///< by GUID
    std::set<std::uint64_t> warned_of_;
};

}  // namespace softhca::cli
