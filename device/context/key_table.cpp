#include "device/context/key_table.hpp"

namespace softhca::device {

void KeyTable::insert(std::span<Entry> entries) try {
    // Programs use small values and 0xffffffff to mean "no key".
    const auto is_reserved = [](std::uint32_t key) {
        return key >> 8 == 0 || key >> 8 == 0xffffff;
    };
    for (Entry& entry : entries) {
        do {
            grow_if_half_full();
            entry.key = random_();
        } while (is_reserved(entry.key) || !replace(entry.key, nullptr, &entry));
        ++size_;
    }
} catch (...) {
    erase(entries);
    throw;
}

void KeyTable::erase(std::span<const Entry> entries) {
    std::size_t erased = 0;
    for (const Entry& entry : entries) erased += replace(entry.key, &entry, nullptr) ? 1 : 0;
    size_ -= erased;
    if (erased != 0) object_lock_.wait_for_readers();
}

bool KeyTable::replace(std::uint32_t key, const Entry* expected, const Entry* desired) {
    const SharedObjectLock lock(object_lock_);
    // The shared lock suffices, since it guards the vector and each slot is atomic.
    return slots_[index_of(key)].compare_exchange_strong(expected, desired);
}

void KeyTable::grow_if_half_full() {
    SharedObjectLock reading(object_lock_);
    const std::size_t capacity = slots_.size();
    reading.unlock();
    if (2 * size_ < capacity) return;

    Slots other(2 * capacity);
    const ExclusiveObjectLock lock(object_lock_);
    if (slots_.size() != capacity) return;  // another thread has grown it
    slots_.swap(other);
    index_mask_ = slots_.size() - 1;
    // Keys in different slots stay in different slots when one more of their bits counts.
    for (const Entry* entry : other) {
        if (entry != nullptr) slots_[index_of(entry->key)].store(entry, std::memory_order_relaxed);
    }
}

}  // namespace softhca::device
