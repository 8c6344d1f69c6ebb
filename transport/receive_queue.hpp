#pragma once

#include <algorithm>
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
    std::uint32_t sge_count = 0;
    std::array<Sge, max_scatter_entries> storage;

    std::span<const Sge> ranges() const { return {storage.data(), sge_count}; }
};

/// Posted receives. The poster keeps within the capacities.
class ReceiveQueue {
public:
    ReceiveQueue(std::uint32_t depth, std::uint32_t max_sge,
                 std::pmr::memory_resource* memory = std::pmr::new_delete_resource())
        : slots_(depth, max_sge * sizeof(Sge), memory) {}

    std::uint32_t size() const { return end_ - oldest_; }

    template <typename SgeList = std::span<const Sge>>
    void post(std::uint64_t id, const SgeList& ranges) {
        if (size() == 0) slots_.restart_at(end_);
        Entry& entry = slots_[end_++];
        entry = {id, static_cast<std::uint32_t>(ranges.size())};
        auto* out = Slots<Entry>::tail_of<Sge>(entry);
        for (const Sge range : ranges) *out++ = range;
    }

    /// Moves the oldest receive into `receive`, if there is one.
    bool claim(Receive& receive) {
        if (size() == 0) return false;
        Entry& entry = slots_[oldest_++];
        const auto [id, count] = entry;
        receive.id = id;
        receive.sge_count = count;
        const auto* ranges = Slots<Entry>::tail_of<Sge>(entry);
        if (count == 1) [[likely]] {
            receive.storage[0] = ranges[0];
        } else {
            std::copy_n(ranges, count, receive.storage.begin());
        }
        return true;
    }

    void prefetch_next() const { prefetch(&slots_[oldest_], sizeof(Entry) + sizeof(Sge)); }
    void clear() { oldest_ = end_; }

private:
    struct Entry {
        std::uint64_t id;
        std::uint32_t sge_count;
    };

    Slots<Entry> slots_;
    std::uint32_t oldest_ = 0;
    std::uint32_t end_ = 0;
};

}  // namespace softhca::transport
