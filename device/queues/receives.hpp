#pragma once

#include <infiniband/verbs.h>

#include <memory_resource>
#include <span>
#include <string_view>

#include "transport/receive_queue.hpp"

namespace softhca::device {

/// A scatter/gather list in the transport's form. It lasts until the thread's next call.
std::span<const transport::Range> ranges_of(const ibv_sge* list, int count);

/// Says why a request was not posted, and returns `code`.
[[gnu::cold]] int refuse_request(int code, std::string_view queue, std::string_view why);

/// The receive queue of a QP or an SRQ. Its owner's lock guards it.
class Receives : public transport::ReceiveQueue {
public:
    Receives(std::uint32_t depth, std::uint32_t max_ranges, std::pmr::memory_resource* memory)
        : ReceiveQueue(depth, max_ranges, memory), depth_(depth), max_ranges_(max_ranges) {}

    /// Stops at the first bad request, points `bad` at it, and returns an errno.
    int post_list(ibv_recv_wr* list, ibv_recv_wr** bad, std::string_view label);

private:
    std::uint32_t depth_;
    std::uint32_t max_ranges_;
};

}  // namespace softhca::device
