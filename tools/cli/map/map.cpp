#include <fmt/format.h>

#include <algorithm>

#include "os/error.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/base/subcommands.hpp"
#include "tools/cli/map/prober.hpp"
#include "tools/cli/map/topology.hpp"

namespace softhca::cli {
namespace {

MapScope scope_of(const Invocation& invocation, const Snapshot& snapshot) {
    MapScope scope;
    for (const std::string& text : invocation.targets) scope.targets.push_back(Target::parse(text));
    for (const std::string& text : invocation.sources) {
        const auto address = transport::IpAddress::parse(text.substr(0, text.find('/')));
        if (!address || snapshot.at(*address) == nullptr) {
            throw os::Error(ENODEV, "--address ", printable(text),
                            " is no adapter in use on this fabric: see 'softhca map', or bring it "
                            "up with 'softhca up'");
        }
        scope.sources.push_back(*address);
    }
    return scope;
}

/// The more paths there are, the fewer probes each gets.
Prober::Options probe_options_for(std::size_t paths) {
    const auto samples = std::clamp<std::size_t>(8000 / std::max<std::size_t>(paths, 1), 3, 20);
    return {static_cast<unsigned>(samples), std::chrono::milliseconds(500)};
}

}  // namespace

int map_fabric(const Invocation& invocation, const fabric::Settings& settings) {
    const Snapshot snapshot = Snapshot::take(settings);
    const MapScope scope = scope_of(invocation, snapshot);
    if (invocation.watch) watch_fabric(settings, scope, invocation.format);

    std::vector<Path> paths = plan_paths(snapshot, scope);
    const Prober::Options probing = probe_options_for(paths.size());
    for (Path& path : paths) {
        // Most addresses of a prefix are unused, so they get only one retry.
        const bool is_expected = path.to != nullptr || paths.size() < 16;
        if (path.has_active_ends())
            path.retries = is_expected ? std::max(probing.samples - 1, 4U) : 1;
    }
    Prober(settings).measure(paths, probing);

    const Topology topology(snapshot, std::move(paths), scope);
    fmt::print("{}", invocation.format == Format::json  ? map_json(topology, settings)
                     : invocation.format == Format::dot ? map_dot(topology)
                                                        : map_text(topology, settings));
    return topology.is_healthy() ? 0 : 1;
}

}  // namespace softhca::cli
