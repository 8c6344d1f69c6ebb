#include "device/link/udp/socket_calls.hpp"

#include <liburing.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <memory>

#include "os/descriptor.hpp"

namespace softhca::device {
namespace {

/// From 2.2 on, liburing keeps the descriptor twice. It has no macro for its version before 2.4.
void renumber(auto& ring, int descriptor) {
    ring.ring_fd = descriptor;
    if constexpr (requires { ring.enter_ring_fd; }) ring.enter_ring_fd = descriptor;
}

}  // namespace

/// An io_uring that can live in someone else's process. Its requests never wait, so they are over
/// when the submitting call returns, and need neither a kernel worker nor that thread again.
///
/// It is lent out and never closed. Closing makes the kernel interrupt every thread that has ever
/// submitted to it, and their epoll_wait would fail with EINTR.
class SocketCalls::Uring {
public:
    static Uring* borrow() {
        static constinit std::atomic<Uring*> newest = nullptr;
        for (Uring* uring = newest; uring != nullptr; uring = uring->older_) {
            if (uring->process_ == getpid() && !uring->is_lent_.exchange(true)) return uring;
        }
        auto fresh = std::make_unique<Uring>();
        if (!fresh->open()) return nullptr;
        while (!newest.compare_exchange_weak(fresh->older_, fresh.get())) continue;
        return fresh.release();
    }
    void give_back() { is_lent_ = false; }

    bool works() const { return works_; }

    /// `prepare` fills in the request for the message of a given index.
    template <typename Prepare>
    Outcome run(std::span<mmsghdr> messages, Prepare prepare) {
        for (std::size_t i = 0; i < messages.size(); ++i) {
            io_uring_sqe* request = io_uring_get_sqe(&ring_);
            prepare(request, i);
            request->user_data = i;
            // A failure cancels the rest of a chain, so nothing overtakes a message that must wait.
            if (i + 1 < messages.size()) request->flags |= IOSQE_IO_LINK;
        }
        const int count = static_cast<int>(messages.size());
        const int submitted = io_uring_submit_and_wait(&ring_, count);
        works_ = submitted == count;  // or requests are left in it, which must never run

        Outcome outcome;
        for (int reaped = 0; reaped < submitted && reap(messages, outcome);) ++reaped;
        return outcome;
    }

private:
    bool open() {
        if (io_uring_queue_init(max_batch, &ring_, uring_flags) < 0) return false;
        io_uring_ring_dontfork(&ring_);
        descriptor_ = os::Descriptor(ring_.ring_fd);
        renumber(ring_, descriptor_.get());
        return true;
    }

    bool reap(std::span<mmsghdr> messages, Outcome& outcome) {
        io_uring_cqe* completion = nullptr;
        int result = -EINTR;
        while (result == -EINTR) result = io_uring_wait_cqe(&ring_, &completion);
        if (result < 0) return works_ = false;
        if (completion->res >= 0) {
            messages[completion->user_data].msg_len = completion->res;
            ++outcome.count;
        } else if (completion->res != -ECANCELED) {
            outcome.error = -completion->res;
        }
        io_uring_cqe_seen(&ring_, completion);
        return true;
    }

    io_uring ring_{};
    os::Descriptor descriptor_;
    bool works_ = true;
    pid_t process_ = getpid();  ///< a forked child needs rings of its own
    std::atomic<bool> is_lent_ = true;
    Uring* older_ = nullptr;
};

SocketCalls::SocketCalls() : uring_(Uring::borrow()) {}

SocketCalls::~SocketCalls() {
    if (uring_ != nullptr) uring_->give_back();
}

// A lone message, such as the one that an idle poll asks for, is cheaper by a plain call.
bool SocketCalls::suits_uring(std::size_t batch) const {
    return batch > 1 && uring_ != nullptr && uring_->works();
}

// The plain calls go through syscall(), since libc's wrappers are cancellation points.

SocketCalls::Outcome SocketCalls::send(std::span<const int> sockets, std::span<mmsghdr> messages) {
    if (suits_uring(messages.size())) {
        const Outcome outcome = uring_->run(messages, [&](io_uring_sqe* request, std::size_t i) {
            io_uring_prep_sendmsg(request, sockets[i], &messages[i].msg_hdr, MSG_DONTWAIT);
        });
        if (outcome.count != 0 || outcome.error != 0) return outcome;
    }
    Outcome outcome;
    while (outcome.count < messages.size()) {
        const std::size_t first = outcome.count;
        std::size_t end = first + 1;
        while (end < messages.size() && sockets[end] == sockets[first]) ++end;
        const long sent =
            syscall(SYS_sendmmsg, sockets[first], &messages[first], end - first, MSG_DONTWAIT);
        if (sent < 0) return {first, errno};
        outcome.count += sent;
    }
    return outcome;
}

std::size_t SocketCalls::receive(int socket, std::span<mmsghdr> messages) {
    if (suits_uring(messages.size())) {
        const Outcome outcome = uring_->run(messages, [&](io_uring_sqe* request, std::size_t i) {
            io_uring_prep_recvmsg(request, socket, &messages[i].msg_hdr, MSG_DONTWAIT);
        });
        if (outcome.count != 0 || outcome.error != 0) return outcome.count;
    }
    const long count =
        syscall(SYS_recvmmsg, socket, messages.data(), messages.size(), MSG_DONTWAIT, nullptr);
    return count < 0 ? 0 : count;
}

}  // namespace softhca::device
