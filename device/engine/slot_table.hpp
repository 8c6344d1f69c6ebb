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
        std::size_t operator*() const {
            return first + static_cast<unsigned>(std::countr_zero(bits));
        }
        bool operator==(std::default_sentinel_t /*end*/) const { return bits == 0; }
        Iterator& operator++() {
            bits &= bits - 1;
            return skip_empty_words();
        }
        Iterator& skip_empty_words() {
            while (bits == 0 && first < set.last_word_ * 64) bits = set.words_[(first += 64) / 64];
            return *this;
        }

        const SlotSet& set;
        std::size_t first;   ///< the first slot of the current word
        std::uint64_t bits;  ///< the slots of that word which are still to be visited
    };

    Iterator begin() const { return Iterator{*this, 0, words_[0]}.skip_empty_words(); }
    static std::default_sentinel_t end() { return {}; }
    /// Exact, provided that no two threads change the same slot at once.
    bool empty() const { return size_ == 0; }
    bool contains(std::size_t slot) const { return (words_[slot / 64] & bit(slot)) != 0; }

    void insert(std::size_t slot) {
        if (contains(slot)) return;
        for (std::size_t last = last_word_; last < slot / 64;)
            last_word_.compare_exchange_weak(last, slot / 64);
        if ((words_[slot / 64].fetch_or(bit(slot)) & bit(slot)) == 0) ++size_;
    }
    void erase(std::size_t slot) {
        if (contains(slot) && (words_[slot / 64].fetch_and(~bit(slot)) & bit(slot)) != 0) --size_;
    }

private:
    static std::uint64_t bit(std::size_t slot) { return std::uint64_t{1} << slot % 64; }

    std::atomic<std::size_t> size_ = 0;
    std::atomic<std::size_t> last_word_ = 0;  ///< that has ever been used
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
