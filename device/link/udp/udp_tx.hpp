#pragma once

#include <boost/container/static_vector.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "device/link/udp/frame_slot.hpp"
#include "device/link/udp/socket_calls.hpp"
#include "device/link/udp/sockets.hpp"
#include "device/link/udp/source_ports.hpp"
#include "os/repeat_filter.hpp"
#include "transport/frame_sink.hpp"

namespace softhca::device {

/// The sending half of a UDP port. It keeps frames until a socket has taken them, and hands them
/// over in runs: messages that the kernel cuts into datagrams again (GSO).
class UdpOutbox {
public:
    UdpOutbox(const LocalAddress& local, int roce_socket);

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic);
    void commit();
    bool flush();
    /// How many committed frames could not be sent. For any thread.
    std::uint64_t unsent() const { return unsent_; }

private:
    static constexpr std::size_t room_for_data = 64;
    static constexpr std::size_t capacity = room_for_data + 16;

    struct Waiting {
        transport::MutableBytes frame;
        transport::NetworkHeader header;  ///< as committed
        SourcePorts::Sender* sender = nullptr;
        bool goes_alone = false;
        bool is_done = false;
    };

    /// Neighbours in the backlog, of one size but for a shorter last one.
    struct Run {
        std::span<Waiting> frames;
        SocketAddress destination;
        alignas(cmsghdr) std::array<std::uint8_t, 3 * CMSG_SPACE(sizeof(int))> control;
    };

    std::size_t gather_runs();
    std::size_t run_length(std::size_t first) const;
    msghdr message_for(Run& run);
    void settle_failure(const Run& run, int error);
    [[gnu::cold]] void explain_excess(const transport::IpAddress& destination);
    void finish(const Run& run);

    LocalAddress local_;
    bool is_v4_;
    std::size_t header_size_;
    SourcePorts ports_;
    SocketCalls calls_;
    std::uint64_t round_ = 0;
    Recent<transport::IpAddress> too_long_for_;  ///< destinations
    std::atomic<std::uint64_t> unsent_ = 0;

    std::uint8_t* next_slot_ = nullptr;
    std::size_t reserved_size_ = 0;
    boost::container::static_vector<std::uint8_t*, capacity> free_slots_;
    boost::container::static_vector<Waiting, capacity> backlog_;
    std::array<iovec, capacity> pieces_;  ///< indexed like the backlog

    std::array<Run, SocketCalls::max_batch> runs_;
    std::array<int, SocketCalls::max_batch> sockets_;
    std::array<mmsghdr, SocketCalls::max_batch> messages_;
    std::array<FrameSlot, capacity + 1> slots_;
};

}  // namespace softhca::device
