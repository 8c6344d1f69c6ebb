#include "sim/switch.hpp"

#include <algorithm>

namespace softhca::sim {

std::optional<Switch::Departure> Switch::admit(const SwitchConfig& config,
                                               const transport::IpAddress& destination,
                                               std::size_t size, Time now) {
    auto queue = std::ranges::find(queues_, destination, &Queue::address);
    if (queue == queues_.end()) {
        queue =
            queues_.insert(queue, {destination, transport::Bottleneck(config.rate, config.bytes)});
    }
    std::deque<Time>& departures = queue->departures;
    while (!departures.empty() && departures.front() <= now) departures.pop_front();
    if (departures.size() >= config.frames) return std::nullopt;

    const std::uint64_t queued = queue->link.queued(now);
    const std::optional<Time> end = queue->link.admit(size, now);
    if (!end) return std::nullopt;
    return Departure{departures.emplace_back(*end), queued};
}

std::uint64_t Switch::longest_queue(Time now) const {
    std::uint64_t longest = 0;
    for (const Queue& queue : queues_) longest = std::max(longest, queue.link.queued(now));
    return longest;
}

}  // namespace softhca::sim
