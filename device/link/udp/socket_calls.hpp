#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <span>

namespace softhca::device {

/// Sends batches of messages with sendmmsg, or through io_uring if they are for several sockets.
/// Any thread may call, one at a time. No call blocks, is a cancellation point or leaves work
/// behind.
class SocketCalls {
public:
    static constexpr std::size_t max_batch = 64;
    /// IORING_SETUP_SUBMIT_ALL and IORING_SETUP_COOP_TASKRUN. The kernel that runs us may be newer
    /// than the headers that we are built with, which lack these before Linux 5.19.
    static constexpr unsigned uring_flags = 1U << 7 | 1U << 8;

    struct Result {
        std::size_t count = 0;  ///< of the leading messages that went through
        int error = 0;          ///< of the next one; 0 if that is yet to be tried
    };

    SocketCalls() = default;
    SocketCalls(const SocketCalls&) = delete;
    ~SocketCalls();

    /// Sends each message on the socket of the same index, in order, and stops at a failure.
    Result send(std::span<const int> sockets, std::span<mmsghdr> messages);

private:
    class Uring;

    bool should_use_uring(std::span<const int> sockets);

    bool has_asked_for_uring_ = false;
    Uring* uring_ = nullptr;  ///< from the pool; null if the kernel refuses io_uring
};

}  // namespace softhca::device
