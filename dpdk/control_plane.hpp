#pragma once

#include <atomic>
#include <ctime>
#include <mutex>
#include <optional>
#include <vector>

#include "dpdk/ethdev/ethdev.hpp"
#include "dpdk/neighbour/ip_host.hpp"
#include "dpdk/neighbour/memberships.hpp"
#include "os/repeat_filter.hpp"

namespace softhca::dpdk {

/// Good to a few milliseconds, and cheap enough for every burst.
inline Time coarse_now() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return Time(std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec));
}

/// What a kernel would do for a port: ARP, neighbour discovery, ping, IGMP and MLD.
/// All of a port's threads share it.
class ControlPlane {
public:
    ControlPlane(Ethdev& ethdev, const std::vector<IpAddress>& addresses)
        : ethdev_(ethdev),
          station_(ethdev.mac(), addresses),
          memberships_(ethdev.mac(), addresses) {}

    /// Whether a frame holds a datagram for the port's user. It deals with the others itself.
    bool admit(Bytes frame, Station::Checksum checksum) {
        switch (station_.classify(frame, checksum)) {
        case Station::Content::datagram: return true;
        case Station::Content::group_datagram: return is_for_joined_group(frame);
        case Station::Content::control: hear(frame); break;
        case Station::Content::foreign: break;
        }
        return false;
    }

    std::optional<MacAddress> resolve(const IpAddress& source, const IpAddress& neighbour);
    /// Changes whenever an earlier resolution may have become wrong.
    unsigned generation() const { return generation_.load(std::memory_order_relaxed); }

    void join(const IpAddress& group);
    void leave(const IpAddress& group);

    /// Sends whatever time, or the link's return, has made due.
    void tick(bool link_is_up);

private:
    bool is_for_joined_group(Bytes frame);
    void hear(Bytes frame);
    void report(Time now);
    void publish();

    Ethdev& ethdev_;
    std::mutex mutex_;
    Station station_;
    Memberships memberships_;
    device::Recent<IpAddress> too_long_for_;  ///< destinations
    bool link_was_up_ = false;
    std::atomic<unsigned> generation_ = 0;
};

}  // namespace softhca::dpdk
