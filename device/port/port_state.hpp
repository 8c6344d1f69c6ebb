#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "device/events.hpp"
#include "device/port/protocol.hpp"
#include "transport/wire/packet.hpp"

namespace softhca::device {

inline constexpr std::uint8_t only_port = 1;

/// What a process knows of an adapter's link. Any thread may read it.
class PortState {
public:
    std::uint32_t path_mtu() const { return path_mtu_; }
    bool is_up() const { return is_up_; }
    std::uint64_t dropped_frames() const { return dropped_frames_; }

    // These need the tables' lock alone.
    void watch(EventQueue& events) { watchers_.push_back(&events); }
    void unwatch(EventQueue& events) { std::erase(watchers_, &events); }
    void forget_watchers() { watchers_.clear(); }

    // These need it shared.
    void update(const protocol::PortStatus& status) {
        path_mtu_ = status.path_mtu;
        dropped_frames_ = status.dropped_frames;
        set_up(status.is_up != 0);
    }
    void set_up(bool is_up) {
        if (is_up_.exchange(is_up) == is_up) return;
        for (EventQueue* events : watchers_) {
            events->push({only_port, is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR, 0});
        }
    }

private:
    std::atomic<std::uint32_t> path_mtu_ = transport::max_mtu;
    std::atomic<bool> is_up_ = true;
    std::atomic<std::uint64_t> dropped_frames_ = 0;
    std::vector<EventQueue*> watchers_;
};

}  // namespace softhca::device
