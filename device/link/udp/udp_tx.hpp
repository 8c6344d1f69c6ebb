#pragma once

#include <boost/container/static_vector.hpp>

#include <atomic>

#include "device/clock.hpp"
#include "device/link/link.hpp"
#include "device/link/udp/socket_calls.hpp"
#include "device/link/udp/sockets.hpp"
#include "device/link/udp/source_ports.hpp"
#include "os/repeat_filter.hpp"

namespace softhca::device {

/// The sending half of a UDP port. It keeps frames until a socket has taken them, and hands them
/// over in runs. A run is one message, which the kernel's segmentation offload (GSO) cuts into
/// datagrams.
class UdpTx {
public:
    UdpTx(const LocalAddress& local, int roce_socket, Clock clock);

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic);
    void commit();
    bool flush();
    /// How many committed frames could not be sent. Any thread may call it.
    std::uint64_t unsent() const { return unsent_; }

private:
    static constexpr std::size_t data_capacity = 64;
    static constexpr std::size_t capacity = data_capacity + 16;

    struct Pending {
        transport::MutableBytes frame;
        transport::NetworkHeader header;  ///< as committed
        SourcePorts::Sender* sender = nullptr;
        bool is_sent_alone = false;
        bool is_done = false;
    };

    /// Consecutive frames that go as one GSO message. All have one size, but the last may be
    /// shorter.
    struct Run {
        std::span<Pending> frames;
        SocketAddress destination;
        alignas(cmsghdr) std::array<std::uint8_t, 3 * CMSG_SPACE(sizeof(int))> control;
    };

    std::size_t gather_runs();
    std::size_t run_length(std::size_t first) const;
    msghdr message_for(Run& run);
    void handle_failure(const Run& run, int error);
    [[gnu::cold]] void warn_of_too_long(const transport::IpAddress& destination);
    void finish(const Run& run);

    Clock clock_;
    LocalAddress local_;
    bool is_v4_;
    std::size_t header_size_;
    SourcePorts ports_;
    SocketCalls calls_;
    std::uint64_t flush_count_ = 0;
    os::RepeatFilter<transport::IpAddress> too_long_for_;  ///< destinations
    std::atomic<std::uint64_t> unsent_ = 0;

    std::uint8_t* next_slot_ = nullptr;
    std::size_t reserved_size_ = 0;
    boost::container::static_vector<std::uint8_t*, capacity> free_slots_;
    boost::container::static_vector<Pending, capacity> backlog_;
    std::array<iovec, capacity> iovecs_;  ///< indexed like the backlog

    std::array<Run, SocketCalls::max_batch> runs_;
    std::array<int, SocketCalls::max_batch> sockets_;
    std::array<mmsghdr, SocketCalls::max_batch> messages_;
    std::array<FrameBuffer, capacity + 1> slots_;
};

}  // namespace softhca::device
