#include "fabric/faults/rule.hpp"

#include <algorithm>

#include "fabric/config/tokens.hpp"

namespace softhca::fabric {

using transport::Time;

void Rule::report_to(const std::shared_ptr<const TestLog>& log, const ProcessName& process) {
    test_log = log;
    if (log && fault.kind == Fault::Kind::record)
        recorder = std::make_shared<Recorder>(log, process);
}

Time Rule::end() const {
    const Fault::Trigger& trigger = fault.trigger;
    if (!trigger.length || (fault.is_lasting() && fault.is_triggered())) return transport::never;
    return start() + *trigger.length;
}

bool Rule::selects(const FaultTarget& target) const {
    const Fault::Selector& wanted = fault.selector;
    return selects_adapter(target) && (!wanted.qp || wanted.qp == target.qpn) &&
           (!wanted.qp_index || wanted.qp_index == target.qp_index) &&
           (!wanted.type || wanted.type == target.type);
}

bool Rule::selects_adapter(const FaultTarget& target) const {
    const Fault::Selector& wanted = fault.selector;
    return (!wanted.adapter || target.adapter->has_gid(*wanted.adapter)) &&
           (wanted.device.empty() || tokens::same(wanted.device, target.device));
}

bool Rule::selects_peer(const transport::IpAddress& peer) const {
    return !fault.selector.peer || fault.selector.peer->contains(peer);
}

bool Rule::fires(std::uint64_t ordinal, std::uint64_t identity) const {
    const Fault::Trigger& trigger = fault.trigger;
    if (trigger.nth != 0 && ordinal != trigger.nth) return false;
    if (trigger.every != 0 && ordinal % trigger.every != 0) return false;
    if (trigger.chance && draw(identity) >= *trigger.chance) return false;
    if (trigger.count && (*hits)++ >= *trigger.count) return false;
    log_hit();
    return true;
}

void Rule::log_hit() const {
    if (test_log) test_log->add(TestLog::Kind::fault_hit, fault.text);
}

double Rule::draw(std::uint64_t identity) const {
    return as_fraction(mix(mix(seed, identity), fault.text));
}

Condition condition_under(std::span<const Rule> rules, const FaultTarget& adapter, Time now) {
    std::vector<const Rule*> lasting;
    for (const Rule& rule : rules) {
        if (rule.fault.is_lasting() && !rule.fault.is_triggered() && rule.is_in_force(now) &&
            rule.selects(adapter)) {
            lasting.push_back(&rule);
        }
    }
    std::ranges::stable_sort(lasting, {}, &Rule::start);

    Condition condition;
    for (const Rule* rule : lasting) {
        rule->log_hit();
        switch (rule->fault.kind) {
        case Fault::Kind::port_down: condition.is_port_down = true; break;
        case Fault::Kind::port_up: condition.is_port_down = false; break;
        case Fault::Kind::remove: condition.is_removed = true; break;
        default: condition.address = rule->fault.address;
        }
    }
    return condition;
}

}  // namespace softhca::fabric
