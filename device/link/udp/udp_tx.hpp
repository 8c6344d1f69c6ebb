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
///
/// The kernel writes the IP and UDP headers, and copies fastest from one piece of memory. So the
/// datagrams lie end to end. While a frame is built, its headers cover the end of the one before.
class UdpTx {
public:
    UdpTx(const LocalAddress& local, int roce_socket, Clock clock);

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic);
    void commit();
    bool flush();
    /// How many committed frames could not be sent. Any thread may call it.
    std::uint64_t unsent() const { return unsent_; }

private:
    static constexpr std::size_t data_capacity = 128;
    static constexpr std::size_t capacity = data_capacity + 16;
    /// Room for the IP and UDP headers of either family.
    using RawHeader = std::array<std::uint8_t, 48>;

    /// Consecutive datagrams that go as one message. All have one size, but the last may be
    /// shorter.
    struct Run {
        transport::NetworkHeader header;  ///< as committed
        transport::MutableBytes bytes;    ///< empty once they have gone
        std::size_t segment_size = 0;
        std::size_t frames = 1;
        SourcePorts::Sender* sender = nullptr;

        transport::MutableBytes datagram(std::size_t index) const;
    };

    /// What a message header points to.
    struct Message {
        Run* run;
        iovec vector;
        SocketAddress destination;
        alignas(cmsghdr) std::array<std::uint8_t, 3 * CMSG_SPACE(sizeof(int))> control;
    };

    /// Returns false if the frame is not one that this port can send.
    bool add_to_runs(transport::MutableBytes frame);
    bool extends_last_run(transport::Bytes frame) const;
    void save_covered_bytes();
    void restore_covered_bytes();

    std::size_t gather_messages();
    msghdr describe(Message& message, Run& run) const;
    void toggle_icrcs(const Run& run) const;
    void handle_failure(Run& run, int error);
    void split(Run& run);
    [[gnu::cold]] void warn_of_too_long(const transport::IpAddress& destination);
    void forget_sent_runs();

    alignas(64) std::array<std::uint8_t, (capacity + 1) * transport::max_frame_size> buffer_;
    Clock clock_;
    LocalAddress local_;
    bool is_v4_;
    std::size_t header_size_;
    SourcePorts ports_;
    SocketCalls calls_;
    std::uint64_t flush_count_ = 0;
    os::RepeatFilter<transport::IpAddress> too_long_for_;  ///< destinations
    std::atomic<std::uint64_t> unsent_ = 0;

    boost::container::static_vector<Run, capacity> runs_;
    std::size_t frames_ = 0;
    RawHeader last_header_{};  ///< of the last run's first frame
    RawHeader covered_{};      ///< what belongs just before `end_`
    std::size_t reserved_size_ = 0;
    std::uint8_t* end_;  ///< of the last datagram

    std::array<Message, SocketCalls::max_batch> messages_;
    std::array<int, SocketCalls::max_batch> sockets_;
    std::array<mmsghdr, SocketCalls::max_batch> headers_;
};

}  // namespace softhca::device
