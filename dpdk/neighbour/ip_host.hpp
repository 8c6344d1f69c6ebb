#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "dpdk/neighbour/neighbour_message.hpp"
#include "dpdk/neighbour/rate_limiter.hpp"

namespace softhca::dpdk {

/// One host on an Ethernet: which frames are its own, and where its neighbours are.
/// It does no I/O. It is handed frames and the time, and returns the frames to send.
class Station {
public:
    /// An unanswered solicitation is repeated, after pauses that double.
    static constexpr std::chrono::milliseconds first_pause{10}, longest_pause{160};
    /// After this long, a neighbour that is still in use is solicited again.
    static constexpr std::chrono::seconds lifetime{30};
    /// A neighbour that ignores solicitations for this long has gone.
    static constexpr std::chrono::seconds patience{3};
    static constexpr std::size_t capacity = 2048;
    /// Bounds on what a flood can cost. Neighbours that we send to are always answered.
    static constexpr std::chrono::milliseconds budget_period{100};
    static constexpr unsigned echoes_a_period = 100, strangers_a_period = 250;

    Station(const MacAddress& mac, std::vector<IpAddress> addresses)
        : mac_(mac), addresses_(std::move(addresses)) {}

    enum class Content { datagram, group_datagram, control, foreign };
    /// Of an IPv4 header, which a NIC may have checked.
    enum class Checksum { unchecked, good };
    /// Reads nothing that changes, so it needs no lock.
    Content classify(Bytes frame, Checksum checksum = Checksum::unchecked) const;

    /// For a link that has come up, where anybody may have moved. Returns our announcements.
    std::vector<ControlFrame> arrive();

    /// The answer, if the message is a ping for us.
    std::optional<ControlFrame> echo(const ControlMessage& message, Time now);

    struct PathMtu {
        IpAddress destination;
        std::size_t mtu;
    };
    /// What the message tells, if it is a router's word that a RoCE frame of ours was too long.
    std::optional<PathMtu> path_mtu_in(const ControlMessage& message) const;

    /// Learns from a neighbour's message, and returns the answer if one is due.
    std::optional<ControlFrame> hear(Bytes frame, Time now);

    struct Resolution {
        std::optional<MacAddress> mac;
        std::optional<ControlFrame> solicitation;
    };
    /// Call it again for as long as frames wait: that is what repeats the solicitation.
    Resolution resolve(const IpAddress& source, const IpAddress& destination, Time now);
    /// Changes whenever an earlier resolution may have become wrong.
    unsigned generation() const { return generation_; }

private:
    struct Search {
        Time began;
        Time next;
        std::chrono::milliseconds pause = first_pause;
    };
    struct Neighbour {
        std::optional<MacAddress> mac;
        std::optional<Search> search;
        Time heard = Time::min();
        Time used = Time::min();

        bool is_in_use(Time now) const { return mac && now < used + lifetime; }
    };

    bool owns(const IpAddress& address) const;
    Neighbour& find_or_add(const IpAddress& address, Time now);

    const MacAddress mac_;
    const std::vector<IpAddress> addresses_;
    std::map<IpAddress, Neighbour> neighbours_;
    unsigned generation_ = 0;
    Budget echoes_{echoes_a_period, budget_period};
    Budget strangers_{strangers_a_period, budget_period};
};

}  // namespace softhca::dpdk
