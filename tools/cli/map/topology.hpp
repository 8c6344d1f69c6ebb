#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/cli/map/paths.hpp"

namespace softhca::cli {

/// A QP and its peer. Two that point at each other are one connection.
struct QpConnection {
    struct End {
        transport::IpAddress address;
        std::uint32_t qpn = 0;
        // Null for a QP that is not on this fabric, or is no more.
        const Node* node = nullptr;
        const device::Census::Process* process = nullptr;
        const device::QpRecord* qp = nullptr;
    };

    End near;
    End far;
};

/// All that one run of the mapper has found. It points into the snapshot.
struct Topology {
    Topology(const Snapshot& snapshot, std::vector<Path> probed, const MapScope& scope);

    const Snapshot& fabric;
    /// What has answered from beyond the fabric.
    std::map<transport::IpAddress, std::optional<transport::mad::echo::Identity>> remotes;
    std::vector<Path> paths;          ///< between what is known to be there
    std::vector<std::string> silent;  ///< the targets in which nothing has answered
    std::vector<QpConnection> connections;

    bool has_gaps = false;  ///< an adapter of ours could not send its probes

    bool is_sound() const;
};

std::string map_text(const Topology& topology, const device::Settings& settings);
std::string map_json(const Topology& topology, const device::Settings& settings);
std::string map_dot(const Topology& topology);

/// Such as "41 us" or "2.3 ms".
std::string round_trip_text(Path::Microseconds time);

}  // namespace softhca::cli
