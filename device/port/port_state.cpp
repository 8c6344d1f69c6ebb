#include "device/port/port_state.hpp"

#include <algorithm>
#include <utility>

namespace softhca::device {

void PortState::set_condition(const fabric::Condition& condition, const fabric::Adapter& adapter) {
    const fabric::Condition before = std::exchange(condition_, condition);
    is_fault_pending_ = false;
    is_down_by_fault_ = condition.is_port_down;
    update_is_up();
    if (condition.address == before.address) return;

    fabric::Adapter moved = adapter;
    std::ranges::replace(moved.gids, adapter.gids[1], condition.address.value_or(adapter.gids[1]));
    if (std::ranges::count(moved_adapters_, moved) == 0) moved_adapters_.push_front(moved);
    moved_ = condition.address ? &*std::ranges::find(moved_adapters_, moved) : nullptr;
    raise(IBV_EVENT_GID_CHANGE);
}

void PortState::set_limits(const fabric::Limits& limits) {
    std::ranges::copy(limits, limits_.begin());
}

void PortState::fail() {
    ++failures_;
    raise(IBV_EVENT_DEVICE_FATAL);
    forget_watchers();
}

void PortState::set_subnet(const fabric::SubnetState* subnet, std::uint64_t guid) {
    const fabric::EndPort* found = subnet != nullptr ? subnet->find(guid) : nullptr;
    const fabric::EndPort now = found != nullptr ? *found : fabric::EndPort{.guid = guid};
    const fabric::EndPort before = std::exchange(end_port_, now);
    subnet_ = subnet;
    if (now.lid != before.lid || now.lmc != before.lmc) raise(IBV_EVENT_LID_CHANGE);
    if (now.sm_lid != before.sm_lid || now.sm_sl != before.sm_sl) raise(IBV_EVENT_SM_CHANGE);
    if (now.pkeys != before.pkeys) raise(IBV_EVENT_PKEY_CHANGE);
    if (now.gid_prefix != before.gid_prefix || now.aliases != before.aliases)
        raise(IBV_EVENT_GID_CHANGE);
    if (now.reregistrations != before.reregistrations) raise(IBV_EVENT_CLIENT_REREGISTER);
    set_link(now.state == fabric::LinkState::active);
}

void PortState::update(const fabric::protocol::PortStatus& status) {
    path_mtu_ = status.path_mtu;
    dropped_frames_ = status.dropped_frames;
    set_link(status.is_up != 0);
}

void PortState::set_link(bool is_up) {
    has_link_ = is_up;
    update_is_up();
}

void PortState::change_usage(const fabric::ResourceUsage& before, const fabric::ResourceUsage& now,
                             const fabric::StatsSegment* stats, std::uint64_t guid) const {
    const os::LockGuard lock(usage_lock_);
    for (const auto kind :
         {&fabric::ResourceUsage::pds, &fabric::ResourceUsage::cqs, &fabric::ResourceUsage::regions,
          &fabric::ResourceUsage::registered_bytes}) {
        usage_.*kind += now.*kind - before.*kind;
    }
    if (stats != nullptr) stats->set_usage(guid, usage_);
}

void PortState::update_is_up() {
    const bool is_up = has_link_ && !condition_.is_port_down;
    if (is_up_.exchange(is_up) != is_up) raise(is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

void PortState::raise(ibv_event_type event) const {
    const std::uint64_t port = event == IBV_EVENT_DEVICE_FATAL ? 0 : only_port;
    for (EventQueue* events : watchers_) events->push({port, event, 0});
}

}  // namespace softhca::device
