// What faults do to the ids. The daemon applies those that befall the frames of QP 1.

#include <algorithm>

#include "device/cm/manager.hpp"

namespace softhca::device::cm {

void Manager::tell_faults() {
    const transport::Duration since = attachment_.since().time_since_epoch();
    for (const Fault& fault : settings_.faults) {
        tell_daemon(
            OwnFault{attachment_.seed(), since.count(), decltype(OwnFault::spec)::of(fault.text)});
    }
    for (const auto& [guid, condition] : conditions_) tell_daemon(condition);
}

void Manager::note_condition(const Adapter& adapter, const Condition& before,
                             const Condition& now) {
    const std::lock_guard lock(mutex_);
    tell_daemon(conditions_[adapter.guid] = {adapter.guid, now.address.value_or(IpAddress{}),
                                             now.is_port_down, now.is_removed});
    ids_.for_each([&](Identifier& id) {
        if (id.binding.guid != adapter.guid || id.has_lost_device) return;
        if (now.is_removed) return take_device_from(id);
        if (now.address != before.address) post(id, {.type = EventType::address_change});
    });
}

bool Manager::is_removed(std::uint64_t guid) const {
    const auto found = conditions_.find(guid);
    return found != conditions_.end() && found->second.is_removed != 0;
}

Offer Manager::within_limits(const Identifier& id, Offer offer) const {
    const PortState& port = attachment_.port_state(adapter_of(id));
    const auto lower = [&](std::uint8_t& depth, Limit limit) {
        depth = static_cast<std::uint8_t>(std::min<std::uint64_t>(depth, port.limit(limit)));
    };
    lower(offer.initiator_depth, Limit::max_qp_rd_atom);
    lower(offer.responder_resources, Limit::max_qp_init_rd_atom);
    return offer;
}

void Manager::take_device_from(Identifier& id) {
    if (id.claim) handle(Grant{.id = id.serial, .refusal = ENODEV});
    if (std::exchange(id.is_known_to_daemon, false))
        tell_daemon(Step{.id = id.serial, .action = Step::Action::release});
    id.port_holder = 0;
    id.state = State::closed;
    id.has_lost_device = true;
    post(id, {.type = EventType::device_removal});
}

}  // namespace softhca::device::cm
