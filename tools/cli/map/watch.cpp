#include "tools/cli/map/watch.hpp"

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

namespace softhca::cli {
namespace {

using namespace std::chrono_literals;
using transport::IpAddress;

/// With 1% lost each way, six probes in a row are lost once in 10^10 times.
constexpr unsigned retries_before_failing = 5;
constexpr Prober::Effort watching_effort{.samples = 1, .patience = 200ms};
/// How many paths a round probes that nothing gives cause to.
constexpr std::size_t routine_paths = 64;
/// There the prober pauses after each probe that is lost, which must not hold up the news.
constexpr std::size_t routine_paths_over_udp = 8;

/// All that decides where a probe gets to in shared memory. While it stays, few probes will do.
std::string circumstances(const Snapshot& snapshot, const device::Settings& settings) {
    std::string all;
    for (const Node& node : snapshot.nodes) {
        all += fmt::format("{} {} {} {}\n", node.guid, node.state, node.lid, link_name(node.link));
    }
    if (snapshot.subnet) {
        all.append(snapshot.subnet->forwarding.begin(), snapshot.subnet->forwarding.end());
        for (const device::EndPort& port : snapshot.subnet->nodes) {
            all += static_cast<char>(port.switch_state);
            all.append(reinterpret_cast<const char*>(port.pkeys.data()), sizeof port.pkeys);
        }
    }
    if (const os::Descriptor folder = device::visit_state_folder(settings)) {
        for (const device::Rule& rule : device::read_fault_list(folder)) {
            if (rule.is_in_force(snapshot.time)) all += fmt::format(" {}", rule.id);
        }
    }
    return all;
}

class Watcher {
public:
    Watcher(const device::Settings& settings, const MapScope& scope, Format format)
        : settings_(settings), scope_(scope), journal_(format), prober_(settings) {}

    void look() {
        const Snapshot before =
            std::exchange(fabric_, Snapshot::take(settings_, Snapshot::Detail::adapters));
        report_ports(before);
        const std::string now = circumstances(fabric_, settings_);
        const bool has_changed = std::exchange(circumstances_, now) != now;

        std::vector<Path> paths = plan_paths(fabric_, scope_);
        std::erase_if(paths, [](const Path& path) { return !path.has_active_ends(); });
        if (has_changed) forget_all_but(paths);
        std::vector<Path> chosen = choose(paths, has_changed || is_first_ || doubts_ > 0);
        prober_.measure(chosen, watching_effort);
        // A change in mid-round would be blamed on whichever paths came after it.
        if (!is_first_ && has_news(chosen) && has_moved_on() && ++doubts_ <= 2) return;
        doubts_ = 0;

        record(chosen);
        report_paths();
        if (std::exchange(is_first_, false)) report_start();
    }

private:
    /// An adapter: its address, and its GUID if it is the fabric's.
    using End = std::pair<IpAddress, std::uint64_t>;
    using Key = std::pair<End, End>;

    struct Link {
        bool answers = true;
        bool is_reported = false;  ///< as failed
    };

    static Key key_of(const Path& path) {
        return {{path.from->address, path.from->guid},
                {path.address, path.to != nullptr ? path.to->guid : 0}};
    }

    bool is_there(const Path& path) const {
        return path.to != nullptr || remotes_.contains(path.address);
    }

    bool should_answer(const Path& path) const {
        const auto link = links_.find(key_of(path));
        return link != links_.end() ? link->second.answers : is_there(path);
    }

    bool has_news(const std::vector<Path>& probed) const {
        return std::ranges::any_of(probed, [&](const Path& path) {
            return path.sent != 0 && path.answers() != should_answer(path);
        });
    }

    bool has_moved_on() const {
        const Snapshot now = Snapshot::take(settings_, Snapshot::Detail::adapters);
        return circumstances(now, settings_) != circumstances_;
    }

    void forget_all_but(const std::vector<Path>& paths) {
        std::map<Key, Link> kept;
        for (const Path& path : paths) kept.insert(links_.extract(key_of(path)));
        links_ = std::move(kept);
    }

    /// A network gives no sign of a change, so what has been found there is probed every time.
    std::vector<Path> choose(const std::vector<Path>& paths, bool wants_all) {
        std::vector<Path> chosen;
        if (paths.empty()) return chosen;
        const std::size_t routine =
            std::ranges::any_of(paths, &Path::is_over_udp) ? routine_paths_over_udp : routine_paths;
        turn_ = (turn_ + routine) % paths.size();
        for (std::size_t i = 0; i < paths.size(); ++i) {
            const bool is_due = (i + paths.size() - turn_) % paths.size() < routine;
            const bool is_in_memory = paths[i].from->link == device::LinkKind::shm;
            const bool is_urgent = is_in_memory ? wants_all : is_first_ || is_there(paths[i]);
            if (!is_due && !is_urgent) continue;
            Path& path = chosen.emplace_back(paths[i]);
            if (wants_all) path.retries = is_there(path) ? 2 : 1;
            if (should_answer(path)) path.retries = retries_before_failing;
            path.is_expected = should_answer(path) || (wants_all && is_there(path));
        }
        return chosen;
    }

    void record(const std::vector<Path>& probed) {
        for (const Path& path : probed) {
            if (path.answers() && path.to == nullptr && remotes_.insert(path.address).second) {
                journal_.adapter(path.address, 0, "appeared");
            }
            if (path.sent != 0 && is_there(path)) links_[key_of(path)].answers = path.answers();
        }
    }

    /// The adapters that no path is left to. One of the fabric's is not blamed if all paths fail.
    std::set<End> unreachable() const {
        std::map<End, bool> is_reached;
        bool any_answers = false;
        for (const auto& [key, link] : links_) {
            is_reached[key.second] |= link.answers;
            if (link.answers) is_reached[key.first] = any_answers = true;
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
            journal_.adapter(address, 0, "failed", "no answer");
        }
        journal_.start(fabric_.nodes.size() + remotes_.size(), links_.size());
    }

    void report_ports(const Snapshot& before) {
        for (const Node& old : before.nodes) {
            if (fabric_.find(old.guid) != nullptr) continue;
            journal_.adapter(old.address, old.guid, "left");
            prober_.forget(old.guid);
        }
        for (const Node& node : fabric_.nodes) {
            const Node* old = before.find(node.guid);
            if (old == nullptr && !is_first_) journal_.adapter(node.address, node.guid, "appeared");
            if (node.is_active() == (old == nullptr || old->is_active())) continue;
            journal_.adapter(node.address, node.guid, node.is_active() ? "returned" : "failed",
                             node.is_active() ? "" : os::text("its port is ", node.state));
        }
    }

    void report_paths() {
        const std::set<End> before = std::exchange(unreachable_, unreachable());
        for (const End& end : unreachable_) {
            if (!before.contains(end))
                journal_.adapter(end.first, end.second, "failed", "no answer");
        }
        std::set<End> returned;
        for (auto& [key, link] : links_) {
            const auto& [from, to] = key;
            if (link.answers && before.contains(to) && returned.insert(to).second) {
                journal_.adapter(to.first, to.second, "returned");
            }
            if (link.is_reported != link.answers) continue;
            if (unreachable_.contains(from) || unreachable_.contains(to)) continue;
            link.is_reported = !link.answers;
            journal_.path(from.first, to.first, link.answers ? "returned" : "failed");
        }
    }

    const device::Settings& settings_;
    const MapScope& scope_;
    Journal journal_;
    Prober prober_;
    Snapshot fabric_;
    std::string circumstances_;
    std::map<Key, Link> links_;  ///< the paths between active ends that have been probed
    std::set<IpAddress> remotes_;
    std::set<End> unreachable_;
    std::size_t turn_ = 0;  ///< where the routine probes go on
    unsigned doubts_ = 0;   ///< rounds in a row that were thrown away
    bool is_first_ = true;
};

}  // namespace

void watch_fabric(const device::Settings& settings, const MapScope& scope, Format format) {
    Watcher watcher(settings, scope, format);
    // Two watchers in step could keep an adapter in use for each other.
    std::minstd_rand dice(std::random_device{}());
    std::uniform_int_distribution pause_ms(100, 200);
    while (true) {
        try {
            watcher.look();
        } catch (const os::Error& error) {
            const bool is_taken_down = error.code() == ENODEV || error.code() == ENOENT;
            if (!is_taken_down) throw;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms(dice)));
    }
}

}  // namespace softhca::cli
