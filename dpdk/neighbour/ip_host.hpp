#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "dpdk/neighbour/neighbour_message.hpp"
#include "dpdk/neighbour/rate_limiter.hpp"

namespace softhca::dpdk {

/// An IP host on an Ethernet. It filters frames, keeps the neighbour cache, and answers pings.
/// It does no I/O. It is handed frames and the time, and returns the frames to send.
class IpHost {
public:
    /// An unanswered solicitation is repeated, at intervals that double.
    static constexpr std::chrono::milliseconds first_interval{10}, longest_interval{160};
    /// After this long, a neighbour that is still in use is solicited again.
    static constexpr std::chrono::seconds lifetime{30};
    /// A neighbour that ignores solicitations for this long has gone.
    static constexpr std::chrono::seconds resolution_timeout{3};
    static constexpr std::size_t capacity = 2048;
    /// Rate limits on replies, against floods. A neighbour that is in use always gets an
    /// advertisement.
    static constexpr std::chrono::milliseconds rate_period{100};
    static constexpr unsigned max_echo_replies = 100, max_advertisements = 250;

    IpHost(const MacAddress& mac, std::vector<IpAddress> addresses)
        : mac_(mac), addresses_(std::move(addresses)) {}

    enum class Content { datagram, group_datagram, control, foreign };
    /// Whether the NIC has already verified the IPv4 header's checksum.
    enum class Checksum { unchecked, good };
    /// Reads nothing that changes, so it needs no lock.
    Content classify(Bytes frame, Checksum checksum = Checksum::unchecked) const;

    /// Marks all neighbours stale, since they may have moved. Returns the announcements to send.
    std::vector<ControlFrame> on_link_up();

    /// Returns the echo reply, if the message is an echo request for one of the host's addresses.
    std::optional<ControlFrame> echo(const ControlMessage& message, Time now);

    struct PathMtu {
        IpAddress destination;
        std::size_t mtu;
    };
    /// Empty unless the message is a router's report that one of the host's RoCE frames was too
    /// long.
    std::optional<PathMtu> path_mtu_in(const ControlMessage& message) const;

    /// Updates the cache from an ARP or neighbour discovery frame, and returns the reply, if any.
    std::optional<ControlFrame> receive(Bytes frame, Time now);

    struct Resolution {
        std::optional<MacAddress> mac;
        std::optional<ControlFrame> solicitation;
    };
    /// The caller repeats this while frames wait, since no timer repeats the solicitation.
    Resolution resolve(const IpAddress& source, const IpAddress& destination, Time now);
    /// Changes whenever an earlier resolution may have become wrong.
    unsigned generation() const { return generation_.load(std::memory_order_relaxed); }

private:
    struct Probe {
        Time began;
        Time next;
        std::chrono::milliseconds interval = first_interval;
    };
    struct Neighbour {
        std::optional<MacAddress> mac;
        std::optional<Probe> probe;
        Time confirmed = Time::min();
        Time used = Time::min();

        bool is_in_use(Time now) const { return mac && now < used + lifetime; }
    };

    bool owns(const IpAddress& address) const;
    Neighbour& find_or_add(const IpAddress& address, Time now);

    const MacAddress mac_;
    const std::vector<IpAddress> addresses_;
    std::map<IpAddress, Neighbour> neighbours_;
    std::atomic<unsigned> generation_ = 0;
    RateLimiter echo_limiter_{max_echo_replies, rate_period};
    RateLimiter advertisement_limiter_{max_advertisements, rate_period};
};

}  // namespace softhca::dpdk
