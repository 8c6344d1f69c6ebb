#include "daemon/members/fault_service.hpp"

#include <algorithm>

#include "fabric/faults/fault_list.hpp"

namespace softhca::fabric {

namespace protocol = device::protocol;
using device::Rule;

FaultService::FaultService(EventLoop& loop, Server& server, Herald& herald,
                           const StateFolder& folder)
    : loop_(loop), herald_(herald), folder_(folder) {
    review_at(EventLoop::Clock::now());  // an earlier daemon may have left faults
    server.serve<protocol::AddFaults>(
        [this](const Caller&, const protocol::AddFaults& request) { return add(request); });
    server.serve<protocol::ClearFaults>(
        [this](const Caller&, const protocol::ClearFaults& request) { return clear(request); });
}

protocol::FaultsChanged FaultService::add(const protocol::AddFaults& request) {
    const std::vector<device::Fault> faults = device::parse_faults(request.specs.view());
    std::vector<Rule> rules = device::read_fault_list(folder_.descriptor());
    if (!rules.empty()) last_id_ = std::max(last_id_, rules.back().id);  // an earlier daemon's

    // A spent fault stays while there is room, since a slow member may have yet to see it.
    const transport::Time now = EventLoop::Clock::now();
    while (rules.size() + faults.size() > device::max_listed_faults) {
        const auto spent =
            std::ranges::find_if(rules, [&](const Rule& rule) { return is_spent(rule, now); });
        if (spent == rules.end()) {
            throw os::Error(ENOSPC, "a fabric holds at most ", device::max_listed_faults,
                            " faults: remove some with 'softhca fault clear'");
        }
        rules.erase(spent);
    }

    const std::uint32_t first_id = last_id_ + 1;
    for (const device::Fault& fault : faults)
        rules.push_back({fault, request.seed, now, ++last_id_});
    device::write_fault_list(folder_.descriptor(), rules);
    review();
    return {herald_.announce(), first_id};
}

protocol::FaultsChanged FaultService::clear(const protocol::ClearFaults& request) {
    std::vector<Rule> rules;
    if (!request.ids.items().empty()) rules = device::read_fault_list(folder_.descriptor());
    for (const std::uint32_t id : request.ids.items()) {
        if (std::erase_if(rules, [&](const Rule& rule) { return rule.id == id; }) != 0) continue;
        throw os::Error(ENOENT, "there is no fault ", id, ": see 'softhca fault list'");
    }
    device::write_fault_list(folder_.descriptor(), rules);
    review();
    return {herald_.announce()};
}

void FaultService::review() {
    const transport::Time now = EventLoop::Clock::now();
    change_handler_();
    review_at(device::next_change_of(device::read_fault_list(folder_.descriptor()), now));
}

void FaultService::review_at(transport::Time when) {
    if (std::exchange(next_review_, when) == when || when == transport::never) return;
    loop_.after(when - EventLoop::Clock::now(), [this, when] {
        try {
            if (when == next_review_) review();
        } catch (const os::Error&) {  // such as for lack of a descriptor
            review_at(EventLoop::Clock::now() + std::chrono::milliseconds(100));
        }
    });
}

}  // namespace softhca::fabric
