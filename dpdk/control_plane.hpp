#pragma once

#include <ctime>
#include <optional>
#include <vector>

#include "dpdk/ethdev/ethdev.hpp"
#include "dpdk/neighbour/ip_host.hpp"
#include "dpdk/neighbour/memberships.hpp"
#include "os/mutex.hpp"
#include "os/repeat_filter.hpp"

namespace softhca::dpdk {

/// This clock is accurate to a few milliseconds, and cheap enough to read for every burst.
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
        : ethdev_(ethdev), host_(ethdev.mac(), addresses), memberships_(ethdev.mac(), addresses) {
        update_multicast_filter();
    }

    /// Whether a frame holds a datagram for the port's user. It handles other frames itself.
    /// The lock is not taken here, because classify() reads only constant members.
    bool admit(Bytes frame, IpHost::Checksum checksum) NO_THREAD_SAFETY_ANALYSIS {
        switch (host_.classify(frame, checksum)) {
        case IpHost::Content::datagram:
            if (frame.size() > ethdev_.mtu()) [[unlikely]]
                warn_if_gso_run(frame);
            return true;
        case IpHost::Content::group_datagram: return is_for_joined_group(frame);
        case IpHost::Content::control: receive(frame); break;
        case IpHost::Content::foreign: break;
        }
        return false;
    }

    std::optional<MacAddress> resolve(const IpAddress& source, const IpAddress& neighbour);
    /// Changes whenever an earlier resolution may have become wrong.
    /// It reads an atomic, and so needs no lock.
    unsigned generation() const NO_THREAD_SAFETY_ANALYSIS { return host_.generation(); }

    void join(const IpAddress& group);
    void leave(const IpAddress& group);

    /// Sends the reports that are due, and announces the addresses if the link has just come up.
    void tick(bool link_is_up);

private:
    void warn_if_gso_run(Bytes frame);
    bool is_for_joined_group(Bytes frame);
    void receive(Bytes frame);
    void update_multicast_filter() EXCLUDES(mutex_);
    void report(Time now) REQUIRES(mutex_);

    Ethdev& ethdev_;
    os::Mutex mutex_;  ///< taken before any of the Ethdev's
    IpHost host_ GUARDED_BY(mutex_);
    Memberships memberships_ GUARDED_BY(mutex_);
    os::RepeatFilter<IpAddress> path_mtu_warnings_ GUARDED_BY(mutex_);  ///< by destination
    os::RepeatFilter<IpAddress> gso_warnings_ GUARDED_BY(mutex_);       ///< by source
    bool link_was_up_ GUARDED_BY(mutex_) = false;
};

}  // namespace softhca::dpdk
