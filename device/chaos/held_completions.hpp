#pragma once

#include <algorithm>
#include <array>
#include <deque>

#include "device/chaos/dma_queue.hpp"
#include "transport/host.hpp"

namespace softhca::device {

/// The completions of a QP that wait for their data to be placed, or for their time. Those of one
/// work queue keep their order.
class HeldCompletions {
public:
    void add(const transport::Completion& completion, DmaQueue::Step step, transport::Time due) {
        queues_[completion.is_receive() ? 1 : 0].push_back({completion, step, due, serial_++});
    }

    /// Hands the host those that are ready, the oldest first.
    void release(transport::Host& host, DmaQueue::Step done, transport::Time now) {
        const auto rank = [&](const Queue& queue) {
            const bool is_ready =
                !queue.empty() && queue.front().step <= done && queue.front().due <= now;
            return is_ready ? queue.front().serial : serial_;
        };
        for (;;) {
            Queue& next = *std::ranges::min_element(queues_, {}, rank);
            if (rank(next) == serial_) return;
            host.complete(next.front().completion);
            next.pop_front();
        }
    }

    /// When the next one is due that waits for nothing but its time.
    transport::Time next_due(DmaQueue::Step done) const {
        transport::Time next = transport::never;
        for (const Queue& queue : queues_) {
            if (!queue.empty() && queue.front().step <= done)
                next = std::min(next, queue.front().due);
        }
        return next;
    }

    bool has_sends() const { return !queues_[0].empty(); }

private:
    struct Entry {
        transport::Completion completion;
        DmaQueue::Step step;
        transport::Time due;
        std::uint64_t serial;
    };
    using Queue = std::deque<Entry>;

    std::array<Queue, 2> queues_;  ///< for sends, and for receives
    std::uint64_t serial_ = 0;
};

}  // namespace softhca::device
