#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>

#include "os/race_detector.hpp"

// Programs poll the end of a write to learn that all of it is there, so the end is written last.
namespace softhca::device {

template <typename Word>
bool copy_with_last_word(std::uintptr_t address, std::span<const std::uint8_t> from) {
    if (from.size() < sizeof(Word) || (address + from.size()) % sizeof(Word) != 0) return false;
    auto* to = reinterpret_cast<std::uint8_t*>(address);
    const std::size_t body = from.size() - sizeof(Word);
    os::race_detector::hide([&] { std::memcpy(to, from.data(), body); });
    Word last = 0;
    std::memcpy(&last, from.data() + body, sizeof last);
    std::atomic_ref(*reinterpret_cast<Word*>(to + body)).store(last, std::memory_order_release);
    return true;
}

/// The last word arrives in one piece, and only once.
inline void place_directly(std::uintptr_t to, std::span<const std::uint8_t> from) {
    if (copy_with_last_word<std::uint64_t>(to, from)) return;
    if (copy_with_last_word<std::uint32_t>(to, from)) return;
    if (copy_with_last_word<std::uint16_t>(to, from)) return;
    copy_with_last_word<std::uint8_t>(to, from);
}

/// The kernel's `copy` keeps no order, so the same last word goes by itself.
template <typename Copy>
bool place_by(Copy copy, std::uintptr_t to, std::span<const std::uint8_t> from) {
    std::size_t word = sizeof(std::uint64_t);
    while (word > 1 && (from.size() < word || (to + from.size()) % word != 0)) word /= 2;
    const std::size_t body = from.size() - std::min(word, from.size());
    return (body == 0 || copy(to, from.first(body))) && copy(to + body, from.subspan(body));
}

}  // namespace softhca::device
