#include "daemon/adapters/outages.hpp"

#include <algorithm>

#include "fabric/faults/fault_list.hpp"

namespace softhca::fabric {

using transport::Time;

Outages::Outages(const Adapters& adapters, const StateFolder& folder)
    : adapters_(adapters), folder_(folder), faults_(device::read_fault_list(folder.descriptor())) {
    device::create_outage_file(folder.descriptor());
}

void Outages::watch(std::span<const device::Adapter> adapters,
                    std::span<const device::protocol::WantedDevice> devices) {
    const Time now = Time::clock::now();
    for (std::size_t i = 0; i < adapters.size(); ++i) {
        const auto [place, is_new] = ports_.try_emplace(adapters[i].guid, Port{adapters[i]});
        Port& port = place->second;
        if (i < devices.size()) port.names.emplace(devices[i].name.view());
        if (is_new) {
            // An earlier daemon may have counted this outage, which shows by when it began.
            Time begin = now;
            for (const device::Rule& rule : faults_) {
                if (rule.is_in_force(now) && is_cut_by_fault(port, rule.start()))
                    begin = std::min(begin, rule.start());
            }
            port.watch.see(begin, is_cut_by_fault(port, now));
        }
        catch_up(port, now);
    }
}

void Outages::review_faults() {
    std::erase_if(ports_, [&](const auto& entry) {
        const auto is_its = [&](const device::Adapter& one) { return one.guid == entry.first; };
        return adapters_.find(is_its) == nullptr;
    });
    faults_ = device::read_fault_list(folder_.descriptor());
    const Time now = Time::clock::now();
    for (auto& [guid, port] : ports_) catch_up(port, now);
}

void Outages::note_link(std::uint64_t guid, std::uint64_t losses, bool is_down) {
    const auto found = ports_.find(guid);
    if (found == ports_.end()) return;
    Port& port = found->second;
    if (losses == 0 && is_down == port.is_link_down) return;
    catch_up(port, Time::clock::now());
    const Time now = Time::clock::now();
    const bool is_cut = is_cut_by_fault(port, now);
    for (; losses > 0 && !is_cut; --losses) {
        port.watch.see(now, false);
        port.watch.see(now, true);
    }
    // A link that has been down all along has not gone down, so that outage is given no beginning.
    if (is_down) port.watch.see(transport::at_once, true);
    port.is_link_down = is_down;
    port.watch.see(now, is_down || is_cut);
    port.watch.publish(folder_.descriptor(), port.adapter);
}

bool Outages::is_cut_by_fault(const Port& port, Time when) const {
    const auto is_cut_as = [&](std::string_view name) {
        return is_outage(condition_under(faults_, {&port.adapter, name}, when));
    };
    return port.names.empty() ? is_cut_as({}) : std::ranges::any_of(port.names, is_cut_as);
}

// A fault that began and ended since the last look counts too.
void Outages::catch_up(Port& port, Time now) const {
    for (Time when = port.watch.seen_until(); when < now;) {
        when = std::min(now, device::next_change_of(faults_, when));
        port.watch.see(when, port.is_link_down || is_cut_by_fault(port, when));
    }
    port.watch.publish(folder_.descriptor(), port.adapter);
}

}  // namespace softhca::fabric
