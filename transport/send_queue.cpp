#include "transport/send_queue.hpp"

#include <algorithm>

namespace softhca::transport {

SendQueue::SendQueue(std::uint32_t depth, std::uint32_t max_ranges, std::uint32_t max_inline,
                     std::pmr::memory_resource* memory)
    : slots_(depth, std::max<std::size_t>(max_ranges * sizeof(Range), max_inline), memory) {}

void SendQueue::post(const SendRequest& request, std::span<const Range> ranges) {
    if (oldest_ == end_) slots_.restart_at(end_);
    SendEntry& entry = slots_[end_] = {request, total_length(ranges)};
    if (request.is_inline) {
        auto* out = slots_.tail<std::uint8_t>(end_);
        entry.inline_bytes = out;
        for (const Range& range : ranges) {
            out = std::copy_n(reinterpret_cast<const std::uint8_t*>(range.address), range.length,
                              out);
        }
    } else {
        auto* out = slots_.tail<Range>(end_);
        entry.ranges = {out, ranges.size()};
        for (const Range& range : ranges) *out++ = range;
    }
    ++end_;
}

void SendQueue::finish(Host& host, Status status) {
    const SendEntry& entry = slots_[oldest_++];
    if (status == Status::success && !entry.signaled) return;
    host.complete({.id = entry.id,
                   .status = status,
                   .operation = entry.operation,
                   .length = static_cast<std::uint32_t>(entry.length),
                   .sends_finished = oldest_});
}

void SendQueue::flush(Host& host) {
    while (oldest_ != end_) finish(host, Status::flushed);
}

}  // namespace softhca::transport
