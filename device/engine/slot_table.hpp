#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <memory>

#include "os/error.hpp"

namespace softhca::device {

inline constexpr std::size_t max_links = 4096;

/// A set of slot numbers that any thread may change while others iterate over it.
class SlotSet {
public:
    struct Iterator {
        std::size_t operator*() const { return (next_word - 1) * 64 + std::countr_zero(bits); }
        bool operator==(std::default_sentinel_t /*end*/) const { return bits == 0; }
        Iterator& operator++() {
            for (bits &= bits - 1; bits == 0 && next_word < set.words_used_;)
                bits = set.words_[next_word++];
            return *this;
        }

        const SlotSet& set;
        std::size_t next_word = 0;
        std::uint64_t bits = 0;  ///< the slots of the current word that are still to be visited
    };

    Iterator begin() const { return ++Iterator{*this}; }
    static std::default_sentinel_t end() { return {}; }
    bool empty() const { return begin() == end(); }
    bool contains(std::size_t slot) const { return (words_[slot / 64] & bit(slot)) != 0; }

    void insert(std::size_t slot) {
        if (contains(slot)) return;
        for (std::size_t used = words_used_; used <= slot / 64;)
            words_used_.compare_exchange_weak(used, slot / 64 + 1);
        words_[slot / 64] |= bit(slot);
    }
    void erase(std::size_t slot) {
        if (contains(slot)) words_[slot / 64] &= ~bit(slot);
    }

private:
    static std::uint64_t bit(std::size_t slot) { return std::uint64_t{1} << slot % 64; }

    std::atomic<std::size_t> words_used_ = 0;
    std::array<std::atomic<std::uint64_t>, max_links / 64> words_{};
};

/// Owns objects under slot numbers. One thread at a time may add objects while others read the
/// table. Removing one needs exclusive access.
template <typename T>
class SlotTable {
public:
    T* find(std::size_t slot) const {
        return used_.contains(slot) ? objects_[slot].get() : nullptr;
    }
    T& operator[](std::size_t slot) const { return *objects_[slot]; }
    const SlotSet& slots() const { return used_; }

    /// Constructs an object in a free slot. The slot's number is the constructor's first argument.
    T& emplace(auto&&... arguments) {
        std::size_t slot = 0;
        while (slot < max_links && used_.contains(slot)) ++slot;
        if (slot == max_links)
            throw os::Error(ENOMEM, "a process can have ", max_links, " rings each way");
        objects_[slot] = std::make_unique<T>(slot, std::forward<decltype(arguments)>(arguments)...);
        used_.insert(slot);
        return *objects_[slot];
    }
    std::unique_ptr<T> take(std::size_t slot) {
        used_.erase(slot);
        return std::move(objects_[slot]);
    }

    /// Returns the match with the highest slot number, or null.
    T* find_if(auto predicate) const {
        T* found = nullptr;
        for (const std::size_t slot : used_) {
            if (predicate(*objects_[slot])) found = objects_[slot].get();
        }
        return found;
    }

private:
    SlotSet used_;
    std::array<std::unique_ptr<T>, max_links> objects_;
};

}  // namespace softhca::device
