#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "dpdk/resolver.hpp"
#include "transport/frame_sink.hpp"

namespace softhca::dpdk {

/// A port's transmit side: it puts datagrams into Ethernet frames, and keeps those that must wait.
class Transmitter {
public:
    Transmitter(Ethdev& ethdev, Resolver& resolver);

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic);
    void commit();
    bool flush();

private:
    using LinkHeader = std::array<std::uint8_t, transport::EthernetHeader::size>;

    /// Where the last frame went, and so most likely the next.
    struct Hop {
        IpAddress destination;
        LinkHeader header;
        unsigned generation;
        Time expiry;
    };
    /// The frames for a neighbour that has not answered yet.
    struct Unresolved {
        IpAddress source;
        Time expiry;
        std::vector<rte_mbuf*> frames;
    };

    void route(rte_mbuf* frame);
    void hold(rte_mbuf* frame, const IpAddress& source, const IpAddress& destination);
    void release(Unresolved& held, const LinkHeader& header);
    void review_unresolved(Time now);
    void enqueue(rte_mbuf* frame, const LinkHeader& header);
    void transmit();
    void review_stall(Time now);
    LinkHeader header_for(const IpAddress& destination, const MacAddress& mac) const;

    Ethdev& ethdev_;
    Resolver& resolver_;
    rte_mbuf* reserved_ = nullptr;
    std::optional<Hop> last_hop_;
    std::vector<rte_mbuf*> backlog_;
    std::optional<Time> stalled_since_;
    std::map<IpAddress, Unresolved> unresolved_;
    std::size_t held_ = 0;
};

}  // namespace softhca::dpdk
