#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "device/object_lock.hpp"
#include "device/random.hpp"

namespace softhca::device {

struct MemoryKey;

/// A context's lkeys and rkeys. They are random, so a stale, mistyped or guessed key is all but
/// sure to be refused. A key is drawn until its bits name a free slot, so a look-up tries one slot.
///
/// Keys come and go while the data path runs. Only when the table doubles is traffic stopped.
class KeyTable {
public:
    enum class Kind : std::uint8_t { local, remote, window };

    /// One key. It lies in the region or window that it names, and the table points to it.
    struct Entry {
        std::uint32_t key = 0;
        Kind kind = Kind::local;
        MemoryKey* mkey = nullptr;
    };

    KeyTable(ObjectLock& object_lock, RandomSource random)
        : object_lock_(object_lock), random_(std::move(random)) {}

    /// Null if there is no such key. The result is valid until the caller releases the lock.
    const Entry* find(std::uint32_t key) const REQUIRES_SHARED(the_object_lock) {
        const Entry* entry = slots_[index_of(key)];
        if (entry == nullptr) return nullptr;
        // A window's low bits change as it is bound, so it checks them itself.
        const bool matches =
            entry->key == key || (entry->kind == Kind::window && (entry->key ^ key) >> 8 == 0);
        return matches ? entry : nullptr;
    }

    /// The same for a key that must be a region's, and of this kind.
    const Entry* find_region(std::uint32_t key, Kind kind) const REQUIRES_SHARED(the_object_lock) {
        const Entry* entry = slots_[index_of(key)];
        return entry != nullptr && entry->key == key && entry->kind == kind ? entry : nullptr;
    }

    /// Draws a key for each entry and publishes it. If it throws, it has published none.
    void insert(std::span<Entry> entries) EXCLUDES(the_object_lock);
    /// Withdraws those of the entries that are in the table. Once it returns, no thread is using
    /// them, or the memory that they gave access to.
    void erase(std::span<const Entry> entries) EXCLUDES(the_object_lock);

private:
    using Slots = std::vector<std::atomic<const Entry*>>;

    std::size_t index_of(std::uint32_t key) const REQUIRES_SHARED(the_object_lock) {
        return key >> 8 & index_mask_;
    }
    /// Returns false if the slot of `key` does not hold `expected`.
    bool replace(std::uint32_t key, const Entry* expected, const Entry* desired);
    void grow_if_half_full();

    Slots slots_ GUARDED_BY(the_object_lock) = Slots(64);
    std::size_t index_mask_ GUARDED_BY(the_object_lock) = slots_.size() - 1;
    ObjectLock& object_lock_;
    const RandomSource random_;
    std::atomic<std::size_t> size_ = 0;
};

}  // namespace softhca::device
