#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "dpdk/neighbour/message.hpp"

namespace softhca::dpdk {

using Time = std::chrono::steady_clock::time_point;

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
    static constexpr std::size_t capacity = 1024;

    Station(const MacAddress& mac, std::vector<IpAddress> addresses)
        : mac_(mac), addresses_(std::move(addresses)) {}

    enum class Content { datagram, neighbour_message, foreign };
    /// Reads nothing that changes, so it needs no lock.
    Content classify(Bytes frame) const;

    /// Learns from a neighbour's message, and returns the answer if one is due.
    std::optional<NeighbourFrame> hear(Bytes frame, Time now);

    struct Resolution {
        std::optional<MacAddress> mac;
        std::optional<NeighbourFrame> solicitation;
    };
    /// Call it again for as long as frames wait: that is what repeats the solicitation.
    Resolution resolve(const IpAddress& source, const IpAddress& destination, Time now);

private:
    struct Search {
        Time began;
        Time next;
        std::chrono::milliseconds pause = first_pause;
    };
    struct Neighbour {
        std::optional<MacAddress> mac;
        std::optional<Search> search;
        Time heard;
        Time used = Time::min();
    };

    bool owns(const IpAddress& address) const;
    Neighbour& find_or_add(const IpAddress& address);

    const MacAddress mac_;
    const std::vector<IpAddress> addresses_;
    std::map<IpAddress, Neighbour> neighbours_;
};

}  // namespace softhca::dpdk
