#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "dpdk/control_plane.hpp"
#include "dpdk/neighbour/routing_table.hpp"
#include "transport/frame_sink.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::dpdk {

/// A port's transmit side: it puts datagrams into Ethernet frames, and keeps those that must wait.
class Transmitter {
public:
    Transmitter(Ethdev& ethdev, ControlPlane& control, const RoutingTable& routes);

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic);
    void commit();
    bool flush();

private:
    using LinkHeader = std::array<std::uint8_t, transport::EthernetHeader::size>;

    /// The cached route of the last frame, which the next will probably share.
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

    rte_mbuf* take_spare();
    [[gnu::noinline]] void route(rte_mbuf* frame);
    void discard(rte_mbuf* frame);
    void discard(std::vector<rte_mbuf*>& frames);
    void drop_unroutable(rte_mbuf* frame, const IpAddress& destination);
    void hold(rte_mbuf* frame, const IpAddress& source, const IpAddress& neighbour);
    void release(Unresolved& held, const LinkHeader& header);
    void retry_unresolved(Time now);
    void enqueue(rte_mbuf* frame, const LinkHeader& header);
    void transmit();
    void check_stall(Time now);
    LinkHeader header_for(const IpAddress& neighbour, const MacAddress& mac) const;

    Ethdev& ethdev_;
    ControlPlane& control_;
    RoutingTable routes_;
    RateLimiter warning_limiter_{1, std::chrono::seconds(10)};
    std::array<rte_mbuf*, 16> spares_{};
    std::size_t spare_count_ = 0;
    rte_mbuf* reserved_ = nullptr;
    bool is_too_long_ = false;  ///< the reserved frame, which then lies in `scratch_`
    std::optional<Hop> last_hop_;
    std::vector<rte_mbuf*> backlog_;
    std::optional<Time> stalled_since_;
    std::map<IpAddress, Unresolved> unresolved_;
    std::size_t held_ = 0;
    std::pair<Time, unsigned> last_retry_;  ///< its time, and the neighbours' generation
    std::array<std::uint8_t, transport::max_frame_size> scratch_{};  ///< an mbuf may be too small
};

}  // namespace softhca::dpdk
