#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <forward_list>
#include <vector>

#include "device/events.hpp"
#include "device/object_lock.hpp"
#include "device/port/polling_request.hpp"
#include "fabric/faults/rule.hpp"
#include "fabric/ipc/port_protocol.hpp"
#include "fabric/ipc/subnet.hpp"
#include "fabric/telemetry/stats_segment.hpp"
#include "os/spin_lock.hpp"
#include "transport/wire/packet.hpp"

namespace softhca::device {

inline constexpr std::uint8_t only_port = 1;

/// One process's view of an adapter's port: the state of its link and subnet, the faults in force,
/// and the resources in use. It raises the port's asynchronous events.
class PortState {
public:
    PortState() { set_limits(fabric::full_limits); }

    std::uint32_t path_mtu() const { return path_mtu_; }
    bool is_up() const { return is_up_; }
    bool is_down_by_fault() const { return is_down_by_fault_; }
    std::uint64_t dropped_frames() const { return dropped_frames_; }
    std::uint64_t limit(fabric::Limit which) const {
        return limits_[static_cast<std::size_t>(which)];
    }
    /// Counts fatal errors. A context is dead once the count differs from that at its opening.
    unsigned failures() const { return failures_.load(std::memory_order_relaxed); }
    /// The adapter with the address that a fault has given it, or null.
    const fabric::Adapter* moved_adapter() const { return moved_.load(std::memory_order_acquire); }

    /// The port's events go to each queue that watches it.
    void watch(EventQueue& events) REQUIRES(the_object_lock) { watchers_.push_back(&events); }
    void unwatch(EventQueue& events) REQUIRES(the_object_lock) { std::erase(watchers_, &events); }
    void forget_watchers() REQUIRES(the_object_lock) { watchers_.clear(); }
    void set_condition(const fabric::Condition& condition, const fabric::Adapter& adapter)
        REQUIRES(the_object_lock);
    void set_limits(const fabric::Limits& limits);
    /// Raises IBV_EVENT_DEVICE_FATAL, which is the last event that the open contexts get.
    void fail() REQUIRES(the_object_lock);
    /// `subnet` must stay valid until the next call.
    void set_subnet(const fabric::SubnetState* subnet, std::uint64_t guid)
        REQUIRES(the_object_lock);

    void update(const fabric::protocol::PortStatus& status) REQUIRES_SHARED(the_object_lock);
    void set_link(bool is_up) REQUIRES_SHARED(the_object_lock);
    /// Null on Ethernet.
    const fabric::SubnetState* subnet() const REQUIRES_SHARED(the_object_lock) { return subnet_; }
    /// On Ethernet it has no LID, and only the default P_Key.
    const fabric::EndPort& end_port() const REQUIRES_SHARED(the_object_lock) { return end_port_; }
    const fabric::Condition& condition() const REQUIRES_SHARED(the_object_lock) {
        return condition_;
    }
    /// A frame has triggered a fault of the port, so all frames are dropped until set_condition()
    /// applies it. Returns false if they were being dropped already.
    bool trigger_fault() const REQUIRES_SHARED(the_object_lock) {
        return !condition_.is_cut_off() && !is_fault_pending_.exchange(true);
    }
    bool is_fault_pending() const { return is_fault_pending_; }
    /// One object's usage has changed. Publishes the process's new total in `stats`, if that is
    /// given.
    void change_usage(const fabric::ResourceUsage& before, const fabric::ResourceUsage& now,
                      const fabric::StatsSegment* stats, std::uint64_t guid) const;
    PollingRequest& polling_request() const { return polling_request_; }

private:
    void raise(ibv_event_type event) const REQUIRES_SHARED(the_object_lock);
    void update_is_up() REQUIRES_SHARED(the_object_lock);

    std::atomic<std::uint32_t> path_mtu_ = transport::max_mtu;
    std::atomic<bool> has_link_ = true;
    std::atomic<bool> is_up_ = true;
    std::atomic<bool> is_down_by_fault_ = false;
    std::atomic<std::uint64_t> dropped_frames_ = 0;
    std::vector<EventQueue*> watchers_ GUARDED_BY(the_object_lock);

    const fabric::SubnetState* subnet_ GUARDED_BY(the_object_lock) = nullptr;
    fabric::EndPort end_port_ GUARDED_BY(the_object_lock);

    fabric::Condition condition_ GUARDED_BY(the_object_lock);
    mutable std::atomic<bool> is_fault_pending_ = false;
    std::atomic<unsigned> failures_ = 0;
    std::array<std::atomic<std::uint64_t>, fabric::full_limits.size()> limits_;
    std::atomic<const fabric::Adapter*> moved_ = nullptr;
    /// All that `moved_` has pointed to. None is freed, since its readers hold no lock.
    std::forward_list<fabric::Adapter> moved_adapters_ GUARDED_BY(the_object_lock);

    mutable os::SpinLock usage_lock_;
    mutable fabric::ResourceUsage usage_ GUARDED_BY(usage_lock_);
    mutable PollingRequest polling_request_;
};

}  // namespace softhca::device
