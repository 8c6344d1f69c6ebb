#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "os/error.hpp"

namespace softhca::device {

inline constexpr std::size_t max_links = 4096;

/// A set of slot numbers that any thread may change while others go through it.
class SlotSet {
public:
    bool contains(std::size_t slot) const { return (words_[slot / 64] & bit(slot)) != 0; }

    void insert(std::size_t slot) {
        if (contains(slot)) return;
        for (std::size_t used = words_used_; used <= slot / 64;) {
            words_used_.compare_exchange_weak(used, slot / 64 + 1);
        }
        words_[slot / 64] |= bit(slot);
    }
    void erase(std::size_t slot) {
        if (contains(slot)) words_[slot / 64] &= ~bit(slot);
    }

    template <typename Visit>
    void for_each(Visit visit) const {
        for (std::size_t word = 0; word < words_used_; ++word) {
            for (std::uint64_t bits = words_[word]; bits != 0; bits &= bits - 1) {
                visit(word * 64 + std::countr_zero(bits));
            }
        }
    }

    bool empty() const {
        std::uint64_t bits = 0;
        for (std::size_t word = words_used_; word > 0; --word) bits |= words_[word - 1];
        return bits == 0;
    }
    std::size_t size() const {
        std::size_t count = 0;
        for_each([&](std::size_t) { ++count; });
        return count;
    }

private:
    static std::uint64_t bit(std::size_t slot) { return std::uint64_t{1} << slot % 64; }

    std::atomic<std::size_t> words_used_ = 0;
    std::array<std::atomic<std::uint64_t>, max_links / 64> words_{};
};

/// Owns objects under slot numbers. One thread at a time may add while others read; erasing needs
/// them all out of the way.
template <typename T>
class SlotTable {
public:
    T* find(std::size_t slot) const {
        return used_.contains(slot) ? objects_[slot].get() : nullptr;
    }
    T& operator[](std::size_t slot) const { return *objects_[slot]; }
    const SlotSet& slots() const { return used_; }

    std::size_t free_slot() const {
        for (std::size_t slot = 0; slot < max_links; ++slot) {
            if (!used_.contains(slot)) return slot;
        }
        throw os::Error(ENOMEM, "a process can have ", max_links, " rings each way");
    }
    T& insert(std::size_t slot, std::unique_ptr<T> object) {
        objects_[slot] = std::move(object);
        used_.insert(slot);
        return *objects_[slot];
    }
    std::unique_ptr<T> take(std::size_t slot) {
        used_.erase(slot);
        return std::move(objects_[slot]);
    }

    template <typename Predicate>
    T* find_if(Predicate predicate) const {
        T* found = nullptr;
        used_.for_each([&](std::size_t slot) {
            if (predicate(*objects_[slot])) found = objects_[slot].get();
        });
        return found;
    }

private:
    SlotSet used_;
    std::array<std::unique_ptr<T>, max_links> objects_;
};

}  // namespace softhca::device
