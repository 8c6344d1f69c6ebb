#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "transport/host.hpp"
#include "transport/prefetch.hpp"
#include "transport/slots.hpp"
#include "transport/work.hpp"

namespace softhca::transport {

/// A request in the send queue.
struct SendEntry : SendRequest {
    std::uint64_t length = 0;
    std::span<const Sge> ranges;  ///< empty if inline
    const std::uint8_t* inline_bytes = nullptr;

    // Set when the request starts.
    Psn first_psn;
    std::uint32_t psn_count = 0;

    Psn end_psn() const { return first_psn + psn_count; }
};

/// Requests from posting to completion. The poster keeps within the capacities.
class SendQueue {
public:
    SendQueue(std::uint32_t depth, std::uint32_t max_sge, std::uint32_t max_inline,
              std::pmr::memory_resource* memory = std::pmr::new_delete_resource());

    void post(const SendRequest& request, std::span<const Sge> ranges) {
        SendEntry& entry = draft();
        static_cast<SendRequest&>(entry) = request;
        post_draft(entry, ranges);
    }
    /// Posts in two steps, which saves the data path a copy: fill in the entry that draft()
    /// returns, and then pass it to post_draft(). The draft still holds its slot's previous
    /// contents.
    SendEntry& draft() {
        if (oldest_ == end_) slots_.restart_at(end_);
        return slots_[end_];
    }
    template <typename SgeList>
    void post_draft(SendEntry& entry, const SgeList& ranges);
    /// Removes the requests that were posted since end() returned `mark`. None may have started.
    void withdraw(std::uint32_t mark) { end_ = mark; }

    // Requests are numbered as they are posted. Those in [oldest, end) are unfinished.
    std::uint32_t oldest() const { return oldest_; }
    std::uint32_t end() const { return end_; }
    SendEntry& operator[](std::uint32_t index) const { return slots_[index]; }

    /// Finishes the oldest request, with a completion if it is signalled or has failed.
    void finish(Host& host, Status status);
    void flush(Host& host);
    void prefetch_next() const {
        const std::uint32_t next = oldest_ == end_ ? slots_.first() : end_;
        prefetch(&slots_[next], sizeof(SendEntry) + sizeof(Sge));
    }
    void clear() { oldest_ = end_; }

private:
    Slots<SendEntry> slots_;
    std::uint32_t oldest_ = 0;
    std::uint32_t end_ = 0;
};

template <typename SgeList>
void SendQueue::post_draft(SendEntry& entry, const SgeList& ranges) {
    std::uint64_t length = 0;
    if (entry.is_inline) {
        auto* bytes = Slots<SendEntry>::tail_of<std::uint8_t>(entry);
        entry.inline_bytes = bytes;
        entry.ranges = {};
        for (const Sge range : ranges) {
            const auto* from = reinterpret_cast<const std::uint8_t*>(range.address);
            std::copy_n(from, range.length, bytes + std::exchange(length, length + range.length));
        }
    } else if (ranges.size() == 1) [[likely]] {
        auto* out = Slots<SendEntry>::tail_of<Sge>(entry);
        entry.ranges = {out, 1};
        length = (*out = *ranges.begin()).length;
    } else {
        auto* out = Slots<SendEntry>::tail_of<Sge>(entry);
        entry.ranges = {out, ranges.size()};
        for (const Sge range : ranges) {
            *out++ = range;
            length += range.length;
        }
    }
    entry.length = length;
    entry.psn_count = 0;
    ++end_;
}

}  // namespace softhca::transport
