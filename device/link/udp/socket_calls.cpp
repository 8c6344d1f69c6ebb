#include "device/link/udp/socket_calls.hpp"

#include <liburing.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <functional>
#include <memory>
#include <utility>

#include "os/descriptor.hpp"
#include "os/direct_syscall.hpp"

namespace softhca::device {
namespace {

/// From 2.2 on, liburing keeps the descriptor twice. It has no macro for its version before 2.4.
void set_descriptor(auto& ring, int descriptor) {
    ring.ring_fd = descriptor;
    if constexpr (requires { ring.enter_ring_fd; }) ring.enter_ring_fd = descriptor;
}

}  // namespace

/// An io_uring that is safe to use inside another program. Its requests never block, so they are
/// complete when the submitting call returns, and need no kernel worker.
///
/// Instances are pooled and never closed. Closing makes the kernel interrupt every thread that has
/// ever submitted to it, and their epoll_wait would fail with EINTR.
class SocketCalls::Uring {
public:
    static Uring* acquire() {
        static constinit std::atomic<Uring*> head = nullptr;
        for (Uring* uring = head; uring != nullptr; uring = uring->next_) {
            if (uring->process_ == getpid() && !uring->is_in_use_.exchange(true)) return uring;
        }
        std::unique_ptr<Uring> fresh(new (std::nothrow) Uring);
        if (!fresh || !fresh->open()) return nullptr;
        while (!head.compare_exchange_weak(fresh->next_, fresh.get())) continue;
        return fresh.release();
    }
    void release() { is_in_use_ = false; }

    bool works() const { return works_; }

    Result send(std::span<const int> sockets, std::span<mmsghdr> messages) {
        for (std::size_t i = 0; i < messages.size(); ++i) {
            io_uring_sqe* request = io_uring_get_sqe(&ring_);
            io_uring_prep_sendmsg(request, sockets[i], &messages[i].msg_hdr, MSG_DONTWAIT);
            // A failure cancels the rest of a chain, so nothing overtakes a message that must wait.
            if (i + 1 < messages.size()) request->flags |= IOSQE_IO_LINK;
        }
        const int count = static_cast<int>(messages.size());
        const int submitted = io_uring_submit_and_wait(&ring_, count);
        works_ = submitted == count;  // otherwise it holds requests that must never run

        Result result;
        for (int reaped = 0; reaped < submitted && reap(result);) ++reaped;
        return result;
    }

private:
    bool open() {
        if (io_uring_queue_init(max_batch, &ring_, uring_flags) < 0) return false;
        io_uring_ring_dontfork(&ring_);
        descriptor_ = os::Descriptor(ring_.ring_fd);
        set_descriptor(ring_, descriptor_.get());
        return true;
    }

    bool reap(Result& result) {
        io_uring_cqe* completion = nullptr;
        int status = -EINTR;
        while (status == -EINTR) status = io_uring_wait_cqe(&ring_, &completion);
        if (status < 0) return works_ = false;
        if (completion->res >= 0) {
            ++result.count;
        } else if (completion->res != -ECANCELED) {
            result.error = -completion->res;
        }
        io_uring_cqe_seen(&ring_, completion);
        return true;
    }

    io_uring ring_{};
    os::Descriptor descriptor_;
    bool works_ = true;
    pid_t process_ = getpid();  ///< a forked child needs rings of its own
    std::atomic<bool> is_in_use_ = true;
    Uring* next_ = nullptr;
};

SocketCalls::~SocketCalls() {
    if (uring_ != nullptr) uring_->release();
}

// For one socket, sendmmsg is faster. So most programs never get an io_uring.
bool SocketCalls::should_use_uring(std::span<const int> sockets) {
    if (std::ranges::adjacent_find(sockets, std::not_equal_to()) == sockets.end()) return false;
    if (!std::exchange(has_asked_for_uring_, true)) uring_ = Uring::acquire();
    return uring_ != nullptr && uring_->works();
}

SocketCalls::Result SocketCalls::send(std::span<const int> sockets, std::span<mmsghdr> messages) {
    if (should_use_uring(sockets.first(messages.size()))) {
        const Result result = uring_->send(sockets, messages);
        if (result.count != 0 || result.error != 0) return result;
    }
    Result result;
    while (result.count < messages.size()) {
        const std::size_t first = result.count;
        std::size_t end = first + 1;
        while (end < messages.size() && sockets[end] == sockets[first]) ++end;
        // libc's wrapper would be a cancellation point.
        const long sent = os::direct_syscall(SYS_sendmmsg, sockets[first], &messages[first],
                                             end - first, MSG_DONTWAIT);
        if (sent < 0) return {first, errno};
        result.count += sent;
    }
    return result;
}

}  // namespace softhca::device
