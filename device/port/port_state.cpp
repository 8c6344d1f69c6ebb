#include "device/port/port_state.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace softhca::device {

void PortState::set_condition(const Condition& condition, const Adapter& adapter) {
    const Condition before = std::exchange(condition_, condition);
    is_struck_ = false;
    is_down_by_fault_ = condition.is_port_down;
    announce_state();
    if (condition.address == before.address) return;

    Adapter moved = adapter;
    std::ranges::replace(moved.gids, adapter.gids[1], condition.address.value_or(adapter.gids[1]));
    if (std::ranges::count(guises_, moved) == 0) guises_.push_front(moved);
    moved_ = condition.address ? &*std::ranges::find(guises_, moved) : nullptr;
    raise(IBV_EVENT_GID_CHANGE);
}

void PortState::set_limits(const Limits& limits) {
    std::ranges::copy(limits, limits_.begin());
}

void PortState::fail() {
    ++failures_;
    raise(IBV_EVENT_DEVICE_FATAL);
    forget_watchers();
}

void PortState::set_subnet(const SubnetState* subnet, std::uint64_t guid) {
    const EndPort* found = subnet != nullptr ? subnet->find(guid) : nullptr;
    const EndPort now = found != nullptr ? *found : EndPort{.guid = guid};
    const EndPort before = std::exchange(end_port_, now);
    subnet_ = subnet;
    if (now.lid != before.lid || now.lmc != before.lmc) raise(IBV_EVENT_LID_CHANGE);
    if (now.sm_lid != before.sm_lid || now.sm_sl != before.sm_sl) raise(IBV_EVENT_SM_CHANGE);
    if (now.pkeys != before.pkeys) raise(IBV_EVENT_PKEY_CHANGE);
    if (now.gid_prefix != before.gid_prefix || now.aliases != before.aliases)
        raise(IBV_EVENT_GID_CHANGE);
    if (now.reregistrations != before.reregistrations) raise(IBV_EVENT_CLIENT_REREGISTER);
    set_link(now.state == LinkState::active);
}

void PortState::update(const protocol::PortStatus& status) {
    path_mtu_ = status.path_mtu;
    dropped_frames_ = status.dropped_frames;
    set_link(status.is_up != 0);
}

void PortState::set_link(bool is_up) {
    has_link_ = is_up;
    announce_state();
}

void PortState::change_holdings(const Holdings& before, const Holdings& now, const Board* board,
                                std::uint64_t guid) const {
    const std::lock_guard lock(holdings_lock_);
    for (const auto kind :
         {&Holdings::pds, &Holdings::cqs, &Holdings::regions, &Holdings::registered_bytes}) {
        holdings_.*kind += now.*kind - before.*kind;
    }
    if (board != nullptr) board->show(guid, holdings_);
}

void PortState::announce_state() {
    const bool is_up = has_link_ && !condition_.is_port_down;
    if (is_up_.exchange(is_up) != is_up) raise(is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

void PortState::raise(ibv_event_type event) const {
    const std::uint64_t port = event == IBV_EVENT_DEVICE_FATAL ? 0 : only_port;
    for (EventQueue* events : watchers_) events->push({port, event, 0});
}

}  // namespace softhca::device
