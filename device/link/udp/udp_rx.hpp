#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>

#include "device/link/udp/frame_slot.hpp"
#include "device/link/udp/socket_calls.hpp"
#include "device/link/udp/sockets.hpp"
#include "os/spin_lock.hpp"

namespace softhca::device {

/// The receiving half of a UDP port. It makes frames of the sockets' messages, each of which may
/// hold a run of datagrams (GRO). One thread may join and leave groups while another receives.
class UdpInbox {
public:
    UdpInbox(const LocalAddress& local, int roce_socket);

    std::size_t receive(std::span<transport::Bytes> frames);
    int descriptor() const { return epoll_.get(); }

    void join(const transport::IpAddress& group);
    void leave(const transport::IpAddress& group);
    /// How many messages the kernel has dropped at our sockets. For the thread that joins and
    /// leaves.
    std::uint64_t missed() const;

private:
    using Groups = std::map<transport::IpAddress, os::Descriptor>;
    static constexpr std::size_t max_messages = 8;
    /// Empty fetches in a row that make the port idle: more than a short round trip takes.
    static constexpr std::uint64_t patience = 64;

    struct Buffer {
        iovec piece;
        SocketAddress source;
        alignas(cmsghdr) std::array<std::uint8_t, 3 * CMSG_SPACE(sizeof(int))> control;
        alignas(64) std::array<std::uint8_t, 1 << 16> bytes;
    };

    void watch(int socket, Groups::value_type* group);
    void fetch();
    void fetch_from(int socket, const transport::IpAddress& destination);
    void open_next_message();
    void reset_message(std::size_t index);

    std::array<FrameSlot, 64> slots_;
    std::array<Buffer, max_messages> buffers_;
    std::array<mmsghdr, max_messages> messages_;

    SocketCalls calls_;
    LocalAddress local_;
    int roce_socket_;
    os::Descriptor epoll_;

    std::atomic<bool> has_groups_ = false;
    os::SpinLock groups_lock_;
    Groups groups_;
    std::uint64_t missed_of_former_groups_ = 0;

    std::uint64_t empty_fetches_ = 0;
    std::size_t streak_ = 0;  ///< messages since a socket last ran dry
    std::size_t fetched_ = 0;
    std::size_t opened_ = 0;

    // The message that is being cut into frames.
    transport::NetworkHeader header_;
    transport::Bytes rest_;
    std::size_t segment_size_ = 0;
};

}  // namespace softhca::device
