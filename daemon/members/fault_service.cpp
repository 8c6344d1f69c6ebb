#include "daemon/members/fault_service.hpp"

#include <algorithm>

#include "fabric/faults/fault_list.hpp"

namespace softhca::daemon {

namespace protocol = fabric::protocol;
using fabric::Rule;

FaultService::FaultService(EventLoop& loop, Server& server, ChangeNotifier& notifier,
                           const StateFolder& folder)
    : loop_(loop), notifier_(notifier), folder_(folder) {
    timer_.set_within({});  // an earlier daemon may have left faults
    server.on_request<protocol::AddFaults>(
        [this](const Caller&, const protocol::AddFaults& request) { return add(request); });
    server.on_request<protocol::ClearFaults>(
        [this](const Caller&, const protocol::ClearFaults& request) { return clear(request); });
}

protocol::FaultsChanged FaultService::add(const protocol::AddFaults& request) {
    const std::vector<fabric::Fault> faults = fabric::parse_faults(request.specs.view());
    std::vector<Rule> rules = fabric::read_fault_list(folder_.descriptor());
    if (!rules.empty()) last_id_ = std::max(last_id_, rules.back().id);  // an earlier daemon's

    // An expired fault stays while there is room, since a slow member may not have seen it yet.
    const Time now = loop_.now();
    while (rules.size() + faults.size() > fabric::max_listed_faults) {
        const auto expired =
            std::ranges::find_if(rules, [&](const Rule& rule) { return has_expired(rule, now); });
        if (expired == rules.end()) {
            throw os::Error(ENOSPC, "a fabric holds at most ", fabric::max_listed_faults,
                            " faults: remove some with 'softhca fault clear'");
        }
        rules.erase(expired);
    }

    const std::uint32_t first_id = last_id_ + 1;
    for (const fabric::Fault& fault : faults)
        rules.push_back({fault, request.seed, now, ++last_id_});
    fabric::write_fault_list(folder_.descriptor(), rules);
    apply();
    return {notifier_.notify(), first_id};
}

protocol::FaultsChanged FaultService::clear(const protocol::ClearFaults& request) {
    std::vector<Rule> rules;
    if (!request.ids.items().empty()) rules = fabric::read_fault_list(folder_.descriptor());
    for (const std::uint32_t id : request.ids.items()) {
        if (std::erase_if(rules, [&](const Rule& rule) { return rule.id == id; }) != 0) continue;
        throw os::Error(ENOENT, "there is no fault ", id, ": see 'softhca fault list'");
    }
    fabric::write_fault_list(folder_.descriptor(), rules);
    apply();
    return {notifier_.notify()};
}

void FaultService::apply() {
    const Time now = loop_.now();
    change_handler_();
    timer_.set(fabric::next_change_of(fabric::read_fault_list(folder_.descriptor()), now));
}

void FaultService::on_timer() try {
    apply();
} catch (const os::Error&) {  // for example, no descriptor is free
    timer_.set_within(std::chrono::milliseconds(100));
}

}  // namespace softhca::daemon
