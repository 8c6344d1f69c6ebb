#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <forward_list>
#include <vector>

#include "device/events.hpp"
#include "fabric/faults/rule.hpp"
#include "fabric/ipc/port_protocol.hpp"
#include "fabric/ipc/subnet.hpp"
#include "fabric/telemetry/outages.hpp"
#include "os/spin_lock.hpp"
#include "transport/wire/packet.hpp"

namespace softhca::device {

inline constexpr std::uint8_t only_port = 1;

/// What a process knows of an adapter's link, what faults have made of the adapter, and what the
/// process holds on it.
class PortState {
public:
    PortState() { set_limits(full_limits); }

    // These need no lock.
    std::uint32_t path_mtu() const { return path_mtu_; }
    bool is_up() const { return is_up_; }
    bool is_down_by_fault() const { return is_down_by_fault_; }
    std::uint64_t dropped_frames() const { return dropped_frames_; }
    std::uint64_t limit(Limit which) const { return limits_[static_cast<std::size_t>(which)]; }
    /// A context dies with the first failure after it was opened.
    unsigned failures() const { return failures_.load(std::memory_order_relaxed); }
    /// The adapter with the address that a fault has given it, or null.
    const Adapter* moved_adapter() const { return moved_.load(std::memory_order_acquire); }

    // These need the tables' lock alone.
    void watch(EventQueue& events) { watchers_.push_back(&events); }
    void unwatch(EventQueue& events) { std::erase(watchers_, &events); }
    void forget_watchers() { watchers_.clear(); }
    void set_condition(const Condition& condition, const Adapter& adapter);
    void set_limits(const Limits& limits);
    void fail();
    OutageWatch& outages() { return outages_; }
    /// The subnet outlives its use here.
    void set_subnet(const SubnetState* subnet, std::uint64_t guid);

    // These need it shared.
    void update(const protocol::PortStatus& status);
    void set_link(bool is_up);
    /// Null on Ethernet.
    const SubnetState* subnet() const { return subnet_; }
    /// On Ethernet it has no LID, and only the default P_Key.
    const EndPort& end_port() const { return end_port_; }
    const Condition& condition() const { return condition_; }
    /// A frame has set off a fault, so none passes until set_condition(). Returns false if none
    /// does anyway.
    bool strike() const { return !condition_.is_cut_off() && !is_struck_.exchange(true); }
    bool is_struck() const { return is_struck_; }
    /// Replaces one part of the total by another, and shows the total on the board if there is one.
    void change_holdings(const Holdings& before, const Holdings& now, const Board* board,
                         std::uint64_t guid) const;

private:
    void raise(ibv_event_type event) const;
    void announce_state();

    std::atomic<std::uint32_t> path_mtu_ = transport::max_mtu;
    std::atomic<bool> has_link_ = true;
    std::atomic<bool> is_up_ = true;
    std::atomic<bool> is_down_by_fault_ = false;
    std::atomic<std::uint64_t> dropped_frames_ = 0;
    std::vector<EventQueue*> watchers_;

    const SubnetState* subnet_ = nullptr;
    EndPort end_port_;

    Condition condition_;
    mutable std::atomic<bool> is_struck_ = false;
    std::atomic<unsigned> failures_ = 0;
    std::array<std::atomic<std::uint64_t>, full_limits.size()> limits_;
    std::atomic<const Adapter*> moved_ = nullptr;
    std::forward_list<Adapter> guises_;  ///< kept, since readers of `moved_` hold no lock
    OutageWatch outages_;

    mutable os::SpinLock holdings_lock_;
    mutable Holdings holdings_;
};

}  // namespace softhca::device
