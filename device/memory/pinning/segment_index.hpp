#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "device/memory/pinning/pin_segment.hpp"

namespace softhca::device {

/// Finds segments by their place. They may overlap, so they are sorted within classes of like size:
/// one that reaches into a range starts at most its class's size before it.
class SegmentIndex {
public:
    void insert(Segment& segment) {
        classes_[class_of(segment)].insert(segment);
        used_classes_ |= std::uint64_t{1} << class_of(segment);
    }

    void erase(Segment& segment) {
        Class& sorted = classes_[class_of(segment)];
        sorted.erase(sorted.iterator_to(segment));
        if (sorted.empty()) used_classes_ &= ~(std::uint64_t{1} << class_of(segment));
    }

    /// The first segment that overlaps `range` and that `accept` returns true for, or null.
    template <typename Accept>
    Segment* find(os::AddressRange range, Accept accept) {
        for (std::uint64_t rest = used_classes_; rest != 0; rest &= rest - 1) {
            const int index = std::countr_zero(rest);
            const std::uintptr_t reach = std::min(range.start, std::uintptr_t{1} << index);
            Class& sorted = classes_[index];
            for (auto next = sorted.lower_bound(range.start - reach);
                 next != sorted.end() && next->place.start < range.end; ++next) {
                if (next->place.overlaps(range) && accept(*next)) return &*next;
            }
        }
        return nullptr;
    }

    Segment* find(os::AddressRange range) {
        return find(range, [](const Segment&) { return true; });
    }

private:
    struct PlaceStart {
        using type = std::uintptr_t;
        type operator()(const Segment& segment) const { return segment.place.start; }
    };

    using Class = boost::intrusive::multiset<
        Segment, boost::intrusive::member_hook<Segment, Segment::SetHook, &Segment::in_index>,
        boost::intrusive::key_of_value<PlaceStart>>;

    static std::size_t class_of(const Segment& segment) {
        return std::bit_width(segment.place.size());
    }

    std::array<Class, 64> classes_;
    std::uint64_t used_classes_ = 0;
};

}  // namespace softhca::device
