#include "transport/send_queue.hpp"

#include <algorithm>

namespace softhca::transport {

SendQueue::SendQueue(std::uint32_t depth, std::uint32_t max_sge, std::uint32_t max_inline,
                     std::pmr::memory_resource* memory)
    : slots_(depth, std::max<std::size_t>(max_sge * sizeof(Sge), max_inline), memory) {}

void SendQueue::finish(Host& host, Status status) {
    const SendEntry& entry = slots_[oldest_++];
    const auto length = static_cast<std::uint32_t>(entry.length);
    if (status != Status::success) {
        Completion completion = Completion::of_send(entry.id, entry.operation, length, oldest_);
        completion.status = status;
        host.complete(completion);
    } else if (entry.signaled) {
        host.complete_send(entry.id, entry.operation, length, oldest_);
    }
}

void SendQueue::flush(Host& host) {
    while (oldest_ != end_) finish(host, Status::flushed);
}

}  // namespace softhca::transport
