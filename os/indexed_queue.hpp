#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <utility>

namespace softhca::os {

/// A FIFO queue with an index, so that the items with some key can be removed without a scan.
/// `keys_of` gives an item's keys, as a range of integers.
template <typename Item, auto keys_of>
class IndexedQueue {
public:
    bool empty() const { return items_.empty(); }
    std::size_t size() const { return items_.size(); }
    const Item& front() const { return items_.begin()->second; }

    void push_back(const Item& item) { insert(empty() ? 0 : items_.rbegin()->first + 1, item); }
    void push_front(const Item& item) { insert(empty() ? 0 : items_.begin()->first - 1, item); }
    void pop_front() { erase(items_.begin()->first); }
    void clear() { *this = {}; }

    /// Removes the items that have `key`, and passes each to `take`, the oldest first.
    template <typename Take>
    void extract(std::uint64_t key, Take take) {
        for (;;) {
            const auto entry = index_.lower_bound({key, std::numeric_limits<Position>::min()});
            if (entry == index_.end() || entry->first != key) return;
            const Position position = entry->second;
            take(items_.at(position));
            erase(position);
        }
    }

private:
    using Position = std::int64_t;

    void insert(Position position, const Item& item) {
        items_.emplace(position, item);
        try {
            for (const std::uint64_t key : keys_of(item)) index_.emplace(key, position);
        } catch (...) {
            erase(position);
            throw;
        }
    }

    void erase(Position position) {
        const auto node = items_.extract(position);
        for (const std::uint64_t key : keys_of(node.mapped())) index_.erase({key, position});
    }

    std::map<Position, Item> items_;
    std::set<std::pair<std::uint64_t, Position>> index_;
};

}  // namespace softhca::os
