#pragma once

#include <bit>
#include <map>

#include "os/address_range.hpp"
#include "os/function_ref.hpp"

namespace softhca::provider::strict {

/// Finds objects by their member `range`. Ranges may overlap, so they are sorted first by the power
/// of two above their size. One that overlaps an address then starts at most that far before it.
template <typename Object>
class RangeIndex {
public:
    void insert(Object& object) { entries_.emplace(key_of(object), &object); }
    void erase(const Object& object) { entries_.erase(key_of(object)); }

    /// An object that overlaps `range` and that `accept` returns true for, or null.
    Object* find(os::AddressRange range, os::FunctionRef<bool(Object&)> accept) const {
        for (auto next = entries_.begin(); next != entries_.end();) {
            const unsigned size_class = next->first.size_class;
            const std::uintptr_t reach = std::min(range.start, std::uintptr_t{1} << size_class);
            for (next = entries_.lower_bound({size_class, range.start - reach});
                 next != entries_.end() && next->first < Key{size_class, range.end}; ++next) {
                if (next->second->range.overlaps(range) && accept(*next->second))
                    return next->second;
            }
            next = entries_.lower_bound({size_class + 1});
        }
        return nullptr;
    }
    Object* find(os::AddressRange range) const {
        return find(range, [](const Object&) { return true; });
    }

private:
    struct Key {
        unsigned size_class = 0;
        std::uintptr_t start = 0;
        std::uintptr_t identity = 0;

        auto operator<=>(const Key&) const = default;
    };

    static Key key_of(const Object& object) {
        return {static_cast<unsigned>(std::bit_width(object.range.size())), object.range.start,
                reinterpret_cast<std::uintptr_t>(&object)};
    }

    std::map<Key, Object*> entries_;
};

}  // namespace softhca::provider::strict
