#include "daemon/adapters/outages.hpp"

#include <algorithm>

#include "fabric/faults/fault_list.hpp"

namespace softhca::daemon {

Outages::Outages(const EventLoop& loop, const Adapters& adapters, const StateFolder& folder)
    : loop_(loop),
      adapters_(adapters),
      folder_(folder),
      faults_(fabric::read_fault_list(folder.descriptor())) {
    fabric::create_outage_file(folder.descriptor());
}

void Outages::watch(std::span<const fabric::Adapter> adapters,
                    std::span<const fabric::protocol::WantedDevice> devices) {
    const Time now = loop_.now();
    for (std::size_t i = 0; i < adapters.size(); ++i) {
        const auto [place, is_new] = ports_.try_emplace(adapters[i].guid, WatchedPort{adapters[i]});
        WatchedPort& port = place->second;
        if (i < devices.size()) port.names.emplace(devices[i].name.view());
        if (is_new) {
            // An earlier daemon may have counted this outage. Its start time identifies it.
            Time begin = now;
            for (const fabric::Rule& rule : faults_) {
                if (rule.is_in_force(now) && is_cut_by_fault(port, rule.start()))
                    begin = std::min(begin, rule.start());
            }
            port.watch.observe(begin, is_cut_by_fault(port, now));
        }
        advance(port, now);
    }
}

void Outages::reload_faults() {
    std::erase_if(ports_, [&](const auto& entry) { return !adapters_.is_held(entry.first); });
    faults_ = fabric::read_fault_list(folder_.descriptor());
    const Time now = loop_.now();
    for (auto& [guid, port] : ports_) advance(port, now);
}

void Outages::update_link(std::uint64_t guid, std::uint64_t losses, bool is_down) {
    const auto found = ports_.find(guid);
    if (found == ports_.end()) return;
    WatchedPort& port = found->second;
    if (losses == 0 && is_down == port.is_link_down) return;
    advance(port, loop_.now());
    const Time now = loop_.now();
    const bool is_cut = is_cut_by_fault(port, now);
    for (; losses > 0 && !is_cut; --losses) {
        port.watch.observe(now, false);
        port.watch.observe(now, true);
    }
    // A link that was never up has not gone down, so its outage gets no start time.
    if (is_down) port.watch.observe(transport::at_once, true);
    port.is_link_down = is_down;
    port.watch.observe(now, is_down || is_cut);
    port.watch.publish(folder_.descriptor(), port.adapter);
}

bool Outages::is_cut_by_fault(const WatchedPort& port, Time when) const {
    const auto is_cut_as = [&](std::string_view name) {
        return is_outage(condition_under(faults_, {&port.adapter, name}, when));
    };
    return port.names.empty() ? is_cut_as({}) : std::ranges::any_of(port.names, is_cut_as);
}

// Steps through each change of the faults, so that one that began and ended since the last call
// counts too.
void Outages::advance(WatchedPort& port, Time now) const {
    for (Time when = port.watch.seen_until(); when < now;) {
        when = std::min(now, fabric::next_change_of(faults_, when));
        port.watch.observe(when, port.is_link_down || is_cut_by_fault(port, when));
    }
    port.watch.publish(folder_.descriptor(), port.adapter);
}

}  // namespace softhca::daemon
