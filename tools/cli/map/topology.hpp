#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/cli/base/subcommands.hpp"
#include "tools/cli/map/paths.hpp"

namespace softhca::cli {

/// A QP and its peer. Two that point at each other are one connection.
struct QpConnection {
    struct End {
        transport::IpAddress address;
        std::uint32_t qpn = 0;
        // These are null if the QP is not on this fabric, or was destroyed.
        const Node* node = nullptr;
        const fabric::StatsSnapshot::Process* process = nullptr;
        const fabric::QpRecord* qp = nullptr;
    };

    End near;
    End far;
};

/// The results of one `softhca map`. They point into the snapshot.
struct Topology {
    Topology(const Snapshot& snapshot, std::vector<Path> probed, const MapScope& scope);

    const Snapshot& fabric;
    /// The adapters outside the fabric that have answered.
    std::map<transport::IpAddress, std::optional<transport::mad::echo::Identity>> remotes;
    std::vector<Path> paths;          ///< only those whose far end is known to exist
    std::vector<std::string> silent;  ///< the targets in which nothing has answered
    std::vector<QpConnection> connections;

    bool has_unprobed_paths = false;  ///< an adapter of ours could not send its probes

    bool is_healthy() const;
};

std::string map_text(const Topology& topology, const fabric::Settings& settings);
std::string map_json(const Topology& topology, const fabric::Settings& settings);
std::string map_dot(const Topology& topology);

/// Prints a line whenever an adapter or a path fails or returns, until a signal ends the process.
[[noreturn]] void watch_fabric(const fabric::Settings& settings, const MapScope& scope,
                               Format format);

/// Returns text such as "41 us" or "2.3 ms".
std::string round_trip_text(Path::Microseconds time);

}  // namespace softhca::cli
