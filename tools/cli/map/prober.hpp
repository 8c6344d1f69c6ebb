#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <set>
#include <span>

#include "tools/cli/map/paths.hpp"

namespace softhca::device {
class Attachment;
}

namespace softhca::cli {

/// Sends echo requests from the adapters' management ports. An open port keeps its adapter in use,
/// so none stays open between two calls.
class Prober {
public:
    /// A path whose round trip is longer does not answer.
    static constexpr std::chrono::milliseconds longest_round_trip{500};

    struct Effort {
        unsigned samples;  ///< for each path that answers
        std::chrono::milliseconds
            patience;  ///< after the last probe, unless an expected path is silent
    };

    explicit Prober(const device::Settings& settings);
    ~Prober();

    /// Fills in what the probes show. A path that cannot be probed is left with none sent.
    void measure(std::span<Path> paths, Effort effort);
    /// For an adapter that has gone, and may come back with other options.
    void forget(std::uint64_t guid);

private:
    /// Null for the default adapter of another network namespace.
    device::Attachment* attachment_to(const Node& node);

    device::Settings settings_;
    std::map<std::uint64_t, std::unique_ptr<device::Attachment>> attachments_;  ///< by GUID
    std::set<std::uint64_t> warned_of_;
};

}  // namespace softhca::cli
