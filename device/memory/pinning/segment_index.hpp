#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "device/memory/pinning/pin_segment.hpp"

namespace softhca::device {

/// Finds segments by their current addresses. Segments may overlap, so there is one sorted set for
/// each power of two of their size. A segment that overlaps a range then starts at most that size
/// before the range.
class SegmentIndex {
public:
    void insert(PinSegment& segment) {
        classes_[class_of(segment)].insert(segment);
        used_classes_ |= std::uint64_t{1} << class_of(segment);
    }

    void erase(PinSegment& segment) {
        Class& sorted = classes_[class_of(segment)];
        sorted.erase(sorted.iterator_to(segment));
        if (sorted.empty()) used_classes_ &= ~(std::uint64_t{1} << class_of(segment));
    }

    /// The first segment that overlaps `range` and that `accept` returns true for, or null.
    template <typename Accept>
    PinSegment* find(os::AddressRange range, Accept accept) {
        for (std::uint64_t rest = used_classes_; rest != 0; rest &= rest - 1) {
            const int index = std::countr_zero(rest);
            const std::uintptr_t reach = std::min(range.start, std::uintptr_t{1} << index);
            Class& sorted = classes_[index];
            for (auto next = sorted.lower_bound(range.start - reach);
                 next != sorted.end() && next->current.start < range.end; ++next) {
                if (next->current.overlaps(range) && accept(*next)) return &*next;
            }
        }
        return nullptr;
    }

private:
    struct CurrentStart {
        using type = std::uintptr_t;
        type operator()(const PinSegment& segment) const { return segment.current.start; }
    };

    using Class = boost::intrusive::multiset<
        PinSegment,
        boost::intrusive::member_hook<PinSegment, PinSegment::SetHook, &PinSegment::in_index>,
        boost::intrusive::key_of_value<CurrentStart>>;

    static std::size_t class_of(const PinSegment& segment) {
        return std::bit_width(segment.current.size());
    }

    std::array<Class, 64> classes_;
    std::uint64_t used_classes_ = 0;
};

}  // namespace softhca::device
