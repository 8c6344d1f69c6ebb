#include "transport/send_queue.hpp"

#include <algorithm>

namespace softhca::transport {

SendQueue::SendQueue(std::uint32_t depth, std::uint32_t max_sge, std::uint32_t max_inline,
                     std::pmr::memory_resource* memory)
    : slots_(depth, std::max<std::size_t>(max_sge * sizeof(Sge), max_inline), memory) {}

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
