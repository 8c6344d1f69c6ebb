
#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <thread>
#include <utility>

#include "fabric/faults/fault_list.hpp"
#include "fabric/ipc/fabric_folder.hpp"
#include "os/error.hpp"
#include "tools/cli/map/event_printer.hpp"
#include "tools/cli/map/prober.hpp"
#include "tools/cli/map/topology.hpp"

namespace softhca::cli {
namespace {

using namespace std::chrono_literals;
using transport::IpAddress;

/// With 1% lost each way, six probes in a row are lost once in 10^10 times.
constexpr unsigned retries_before_failing = 5;
constexpr Prober::Options watch_probing{.samples = 1, .timeout = 200ms};
/// How many paths each round probes in rotation, while nothing has changed.
constexpr std::size_t routine_paths = 64;
/// Fewer over UDP, where the prober pauses after each lost probe and would delay the reports.
constexpr std::size_t routine_paths_over_udp = 8;

/// Serialises everything that decides where a probe goes in shared memory. While that is unchanged,
/// a few routine probes are enough.
std::string routing_state(const Snapshot& snapshot, const fabric::Settings& settings) {
    std::string all;
    for (const Node& node : snapshot.nodes) {
        all += fmt::format("{} {} {} {}\n", node.guid, node.state, node.lid, link_name(node.link));
    }
    if (snapshot.subnet) {
        all.append(snapshot.subnet->forwarding.begin(), snapshot.subnet->forwarding.end());
        for (const fabric::EndPort& port : snapshot.subnet->nodes) {
            all += static_cast<char>(port.switch_state);
            all.append(reinterpret_cast<const char*>(port.pkeys.data()), sizeof port.pkeys);
        }
    }
    if (const os::Descriptor folder = fabric::open_state_folder(settings)) {
        for (const fabric::Rule& rule : fabric::read_fault_list(folder)) {
            if (rule.is_in_force(snapshot.time)) all += fmt::format(" {}", rule.id);
        }
    }
    return all;
}

class Watcher {
public:
    Watcher(const fabric::Settings& settings, const MapScope& scope, Format format)
        : settings_(settings), scope_(scope), events_(format), prober_(settings) {}

    void poll_once() {
        const Snapshot before =
            std::exchange(fabric_, Snapshot::take(settings_, Snapshot::Detail::adapters));
        report_ports(before);
        const std::string now = routing_state(fabric_, settings_);
        const bool has_changed = std::exchange(routing_state_, now) != now;

        std::vector<Path> paths = plan_paths(fabric_, scope_);
        std::erase_if(paths, [](const Path& path) { return !path.has_active_ends(); });
        if (has_changed) forget_all_but(paths);
        std::vector<Path> chosen = choose(paths, has_changed || is_first_ || discarded_rounds_ > 0);
        prober_.measure(chosen, watch_probing);
        // If the routing changed during the round, only the paths probed after that would show it.
        // Discard the round, but at most twice in a row.
        if (!is_first_ && has_changed_path(chosen) && has_routing_changed() &&
            ++discarded_rounds_ <= 2)
            return;
        discarded_rounds_ = 0;

        record(chosen);
        report_paths();
        if (std::exchange(is_first_, false)) report_start();
    }

private:
    /// An adapter: its address, and its GUID if it is the fabric's.
    using End = std::pair<IpAddress, std::uint64_t>;
    using Key = std::pair<End, End>;

    struct PathState {
        bool answers = true;
        bool is_reported = false;  ///< its failure has been printed
    };

    static Key key_of(const Path& path) {
        return {{path.from->address, path.from->guid},
                {path.address, path.to != nullptr ? path.to->guid : 0}};
    }

    bool has_known_target(const Path& path) const {
        return path.to != nullptr || remotes_.contains(path.address);
    }

    bool should_answer(const Path& path) const {
        const auto state = path_states_.find(key_of(path));
        return state != path_states_.end() ? state->second.answers : has_known_target(path);
    }

    bool has_changed_path(const std::vector<Path>& probed) const {
        return std::ranges::any_of(probed, [&](const Path& path) {
            return path.sent != 0 && path.answers() != should_answer(path);
        });
    }

    bool has_routing_changed() const {
        const Snapshot now = Snapshot::take(settings_, Snapshot::Detail::adapters);
        return routing_state(now, settings_) != routing_state_;
    }

    void forget_all_but(const std::vector<Path>& paths) {
        std::map<Key, PathState> kept;
        for (const Path& path : paths) kept.insert(path_states_.extract(key_of(path)));
        path_states_ = std::move(kept);
    }

    /// Picks this round's paths. A real network gives no notice of a change, so the targets that
    /// are known there are probed in every round.
    std::vector<Path> choose(const std::vector<Path>& paths, bool wants_all) {
        std::vector<Path> chosen;
        if (paths.empty()) return chosen;
        const std::size_t routine =
            std::ranges::any_of(paths, &Path::is_over_udp) ? routine_paths_over_udp : routine_paths;
        next_routine_ = (next_routine_ + routine) % paths.size();
        for (std::size_t i = 0; i < paths.size(); ++i) {
            const bool is_due = (i + paths.size() - next_routine_) % paths.size() < routine;
            const bool is_in_memory = paths[i].from->link == fabric::LinkKind::shm;
            const bool is_urgent =
                is_in_memory ? wants_all : is_first_ || has_known_target(paths[i]);
            if (!is_due && !is_urgent) continue;
            Path& path = chosen.emplace_back(paths[i]);
            if (wants_all) path.retries = has_known_target(path) ? 2 : 1;
            if (should_answer(path)) path.retries = retries_before_failing;
            path.is_expected = should_answer(path) || (wants_all && has_known_target(path));
        }
        return chosen;
    }

    void record(const std::vector<Path>& probed) {
        for (const Path& path : probed) {
            if (path.answers() && path.to == nullptr && remotes_.insert(path.address).second) {
                events_.adapter(path.address, 0, "appeared");
            }
            if (path.sent != 0 && has_known_target(path))
                path_states_[key_of(path)].answers = path.answers();
        }
    }

    /// Returns the adapters that no path reaches. If all paths fail, none of the fabric's own is
    /// singled out.
    std::set<End> unreachable() const {
        std::map<End, bool> is_reached;
        bool any_answers = false;
        for (const auto& [key, state] : path_states_) {
            is_reached[key.second] |= state.answers;
            if (state.answers) is_reached[key.first] = any_answers = true;
        }
        std::set<End> ends;
        for (const auto& [end, reached] : is_reached) {
            if (!reached && (any_answers || end.second == 0)) ends.insert(end);
        }
        return ends;
    }

    void report_start() {
        for (const Target& target : scope_.targets) {
            const IpAddress& address = target.addresses[0];
            if (target.addresses.size() > 1 || remotes_.contains(address)) continue;
            if (fabric_.at(address) != nullptr) continue;
            events_.adapter(address, 0, "failed", "no answer");
        }
        events_.start(fabric_.nodes.size() + remotes_.size(), path_states_.size());
    }

    void report_ports(const Snapshot& before) {
        for (const Node& old : before.nodes) {
            if (fabric_.find(old.guid) != nullptr) continue;
            events_.adapter(old.address, old.guid, "left");
            prober_.forget(old.guid);
        }
        for (const Node& node : fabric_.nodes) {
            const Node* old = before.find(node.guid);
            if (old == nullptr && !is_first_) events_.adapter(node.address, node.guid, "appeared");
            if (node.is_active() == (old == nullptr || old->is_active())) continue;
            events_.adapter(node.address, node.guid, node.is_active() ? "returned" : "failed",
                            node.is_active() ? "" : os::text("its port is ", node.state));
        }
    }

    void report_paths() {
        const std::set<End> before = std::exchange(unreachable_, unreachable());
        for (const End& end : unreachable_) {
            if (!before.contains(end))
                events_.adapter(end.first, end.second, "failed", "no answer");
        }
        std::set<End> returned;
        for (auto& [key, state] : path_states_) {
            const auto& [from, to] = key;
            if (state.answers && before.contains(to) && returned.insert(to).second) {
                events_.adapter(to.first, to.second, "returned");
            }
            if (state.is_reported != state.answers) continue;
            if (unreachable_.contains(from) || unreachable_.contains(to)) continue;
            state.is_reported = !state.answers;
            events_.path(from.first, to.first, state.answers ? "returned" : "failed");
        }
    }

    const fabric::Settings& settings_;
    const MapScope& scope_;
    EventPrinter events_;
    Prober prober_;
    Snapshot fabric_;
    std::string routing_state_;
    std::map<Key, PathState> path_states_;  ///< the paths between active ends that have been probed
    std::set<IpAddress> remotes_;
    std::set<End> unreachable_;
    std::size_t next_routine_ = 0;   ///< the first path of the routine probes
    unsigned discarded_rounds_ = 0;  ///< rounds in a row that were thrown away
    bool is_first_ = true;
};

}  // namespace

void watch_fabric(const fabric::Settings& settings, const MapScope& scope, Format format) {
    Watcher watcher(settings, scope, format);
    // The pause is random, because two watchers in step could keep an idle adapter in use for ever.
    std::minstd_rand random(std::random_device{}());
    std::uniform_int_distribution pause_ms(100, 200);
    while (true) {
        try {
            watcher.poll_once();
        } catch (const os::Error& error) {
            const bool is_taken_down = error.code() == ENODEV || error.code() == ENOENT;
            if (!is_taken_down) throw;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms(random)));
    }
}

}  // namespace softhca::cli
