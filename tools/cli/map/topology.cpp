#include "tools/cli/map/topology.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace softhca::cli {
namespace {

std::vector<QpConnection> connections_in(const Snapshot& snapshot) {
    std::map<std::uint32_t, QpConnection::End> ends;  // QP numbers are unique in a fabric
    for (const Node& node : snapshot.nodes) {
        for (const auto& process : node.processes) {
            for (const fabric::QpRecord& qp : process.qps) {
                ends[qp.qpn] = {node.address, qp.qpn, &node, &process, &qp};
            }
        }
    }
    std::vector<QpConnection> connections;
    for (const auto& [qpn, near] : ends) {
        if (near.qp->peer_qpn == 0) continue;
        QpConnection::End far{near.qp->peer_address, near.qp->peer_qpn};
        const auto peer = ends.find(far.qpn);
        if (peer != ends.end() &&
            (peer->second.qp->address == far.address || peer->second.address == far.address)) {
            far = peer->second;
            const bool is_mutual =
                far.qp->peer_qpn == qpn && far.qp->peer_address == near.qp->address;
            if (is_mutual && far.qpn < qpn) continue;
        }
        connections.push_back({near, far});
    }
    std::ranges::stable_sort(connections, {},
                             [](const QpConnection& each) { return each.near.address.bytes; });
    return connections;
}

}  // namespace

Topology::Topology(const Snapshot& snapshot, std::vector<Path> probed, const MapScope& scope)
    : fabric(snapshot), paths(std::move(probed)), connections(connections_in(snapshot)) {
    has_unprobed_paths = std::ranges::any_of(
        paths, [](const Path& path) { return path.sent == 0 && !path.from->is_foreign; });
    std::erase_if(paths, [](const Path& path) { return path.sent == 0; });
    std::set<transport::IpAddress> found;
    std::set<transport::IpAddress> own;  // our active adapters that were not probed
    for (const Node& node : snapshot.nodes) {
        const bool is_probed = std::ranges::count(paths, &node, &Path::to) != 0;
        if (node.is_active() && !is_probed) own.insert(node.address);
    }
    for (const Path& path : paths) {
        if (!path.answers()) continue;
        found.insert(path.address);
        if (path.to == nullptr) remotes[path.address] = path.identity;
    }
    std::erase_if(paths, [&](const Path& path) {
        return path.to == nullptr && !remotes.contains(path.address);
    });
    for (const Target& target : scope.targets) {
        // One of our own addresses needs no answer. That does not excuse a prefix that merely
        // contains one.
        if (target.addresses.size() == 1 && own.contains(target.addresses[0])) continue;
        const auto is_found = [&](const auto& address) { return found.contains(address); };
        if (std::ranges::none_of(target.addresses, is_found)) silent.push_back(target.text);
    }
}

bool Topology::is_healthy() const {
    return !has_unprobed_paths && silent.empty() && std::ranges::all_of(paths, &Path::answers);
}

std::string round_trip_text(Path::Microseconds time) {
    if (time.count() < 999.5) return fmt::format("{:.0f} us", time.count());
    return fmt::format("{:.1f} ms", time.count() / 1000);
}

}  // namespace softhca::cli
