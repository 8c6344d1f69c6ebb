#pragma once

#include <atomic>
#include <map>

#include "device/link/link.hpp"
#include "device/link/udp/sockets.hpp"
#include "os/spin_lock.hpp"

namespace softhca::device {

/// The receiving half of a UDP port. It rebuilds frames from the sockets' messages, each of which
/// may hold several datagrams (GRO). One thread may join and leave groups while another receives.
class UdpRx {
public:
    UdpRx(const LocalAddress& local, int roce_socket);

    std::size_t receive(std::span<transport::Bytes> frames);
    bool has_checked_icrcs() const { return has_checked_icrcs_; }
    int descriptor() const { return epoll_.get(); }

    void join(const transport::IpAddress& group);
    void leave(const transport::IpAddress& group);
    /// How many messages the kernel has dropped at our sockets. Only the thread that joins and
    /// leaves may call it. It reads `groups_` without the lock, since no other thread writes that.
    std::uint64_t missed() const NO_THREAD_SAFETY_ANALYSIS;

private:
    using GroupSockets = std::map<transport::IpAddress, os::Descriptor>;
    static constexpr std::size_t max_messages = 32;
    /// A fetch takes about this many bytes at most, so that they stay in the cache.
    static constexpr std::size_t fetch_size = 128 * 1024;
    /// The port counts as idle after this many empty fetches, which outlast a short round trip.
    static constexpr std::uint64_t idle_after_fetches = 64;

    struct Buffer {
        iovec vector;
        SocketAddress source;
        alignas(cmsghdr) std::array<std::uint8_t, 3 * CMSG_SPACE(sizeof(int))> control;
        alignas(64) std::array<std::uint8_t, 1 << 16> bytes;
    };

    void watch(int socket, GroupSockets::value_type* group);
    void fetch();
    void fetch_from(int socket, const transport::IpAddress& destination);
    void open_next_message();
    transport::Bytes next_datagram();
    void reset_message(std::size_t index);

    std::array<FrameBuffer, 64> slots_;
    std::array<Buffer, max_messages> buffers_;
    std::array<mmsghdr, max_messages> messages_;

    LocalAddress local_;
    int roce_socket_;
    os::Descriptor epoll_;

    std::atomic<bool> has_groups_ = false;
    os::SpinLock groups_lock_;
    GroupSockets groups_ GUARDED_BY(groups_lock_);
    std::uint64_t missed_of_former_groups_ = 0;

    std::uint64_t empty_fetches_ = 0;
    std::size_t message_size_ = 0;  ///< the longest in the last fetch that had any
    std::size_t fetched_ = 0;
    std::size_t opened_ = 0;
    bool has_checked_icrcs_ = false;

    // The message that is being cut into frames.
    transport::NetworkHeader header_;
    transport::Bytes early_ack_;  ///< its last datagram, if that is delivered first
    transport::Bytes rest_;
    std::size_t segment_size_ = 0;
};

}  // namespace softhca::device
