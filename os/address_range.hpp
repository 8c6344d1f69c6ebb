#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace softhca::os {

inline std::size_t page_size() {
    return getpagesize();
}

inline std::uintptr_t page_start(std::uintptr_t address) {
    return address & -page_size();
}

/// The addresses from `start` up to, but not including, `end`.
struct AddressRange {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;

    static AddressRange of(const void* first, std::size_t size) {
        const auto address = reinterpret_cast<std::uintptr_t>(first);
        return {address, address + size};
    }

    bool operator==(const AddressRange&) const = default;

    /// A range that wraps around is empty too.
    bool empty() const { return start >= end; }
    std::size_t size() const { return end - start; }
    std::uint8_t* data() const { return reinterpret_cast<std::uint8_t*>(start); }

    bool contains(std::uintptr_t address) const { return start <= address && address < end; }
    bool overlaps(const AddressRange& other) const { return !(*this & other).empty(); }
    AddressRange operator&(const AddressRange& other) const {
        return {std::max(start, other.start), std::min(end, other.end)};
    }
    /// The smallest range that holds both.
    AddressRange operator|(const AddressRange& other) const {
        if (empty() || other.empty()) return empty() ? other : *this;
        return {std::min(start, other.start), std::max(end, other.end)};
    }

    /// The range widened to whole pages.
    AddressRange pages() const { return {page_start(start), page_start(end + page_size() - 1)}; }
    AddressRange moved_to(std::uintptr_t address) const { return {address, address + size()}; }
};

}  // namespace softhca::os
