#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "transport/prefetch.hpp"
#include "transport/slots.hpp"
#include "transport/work.hpp"

namespace softhca::transport {

/// A receive that a message has claimed. It is a copy, so the queue's slot is free again.
struct Receive {
    std::uint64_t id = 0;
    std::uint32_t range_count = 0;
    std::array<Range, max_scatter_entries> storage;

    std::span<const Range> ranges() const { return {storage.data(), range_count}; }
};

/// Posted receives. The poster keeps within the capacities.
class ReceiveQueue {
public:
    ReceiveQueue(std::uint32_t depth, std::uint32_t max_ranges,
                 std::pmr::memory_resource* memory = std::pmr::new_delete_resource())
        : slots_(depth, max_ranges * sizeof(Range), memory) {}

    std::uint32_t size() const { return end_ - oldest_; }

    template <typename Ranges = std::span<const Range>>
    void post(std::uint64_t id, const Ranges& ranges) {
        if (size() == 0) slots_.restart_at(end_);
        slots_[end_] = {id, static_cast<std::uint32_t>(ranges.size())};
        auto* out = slots_.tail<Range>(end_++);
        for (const Range range : ranges) *out++ = range;
    }

    /// Moves the oldest receive into `receive`, if there is one.
    bool claim(Receive& receive) {
        if (size() == 0) return false;
        receive.id = slots_[oldest_].id;
        receive.range_count = slots_[oldest_].range_count;
        const auto* ranges = slots_.tail<Range>(oldest_++);
        for (std::uint32_t i = 0; i < receive.range_count; ++i) receive.storage[i] = ranges[i];
        return true;
    }

    void prefetch_next() const { prefetch(&slots_[oldest_], sizeof(Entry) + sizeof(Range)); }
    void clear() { oldest_ = end_; }

private:
    struct Entry {
        std::uint64_t id;
        std::uint32_t range_count;
    };

    Slots<Entry> slots_;
    std::uint32_t oldest_ = 0;
    std::uint32_t end_ = 0;
};

}  // namespace softhca::transport
