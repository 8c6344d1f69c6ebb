#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>

#include "os/race_detector.hpp"

// Copies incoming data into the program's memory. Programs poll the end of an RDMA write to learn
// that all of it has arrived, so these functions store the last word last.
namespace softhca::device {

/// Returns false, and copies nothing, unless the destination ends in an aligned Word.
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

/// Stores the last word atomically and only once, which memcpy does not promise.
inline void ordered_copy(std::uintptr_t to, std::span<const std::uint8_t> from) {
    if (copy_with_last_word<std::uint64_t>(to, from)) return;
    if (copy_with_last_word<std::uint32_t>(to, from)) return;
    if (copy_with_last_word<std::uint16_t>(to, from)) return;
    copy_with_last_word<std::uint8_t>(to, from);
}

/// The same through `copy`, a system call. That keeps no order, so the last word gets its own call.
template <typename Copy>
bool ordered_copy_with(Copy copy, std::uintptr_t to, std::span<const std::uint8_t> from) {
    std::size_t word = sizeof(std::uint64_t);
    while (word > 1 && (from.size() < word || (to + from.size()) % word != 0)) word /= 2;
    const std::size_t body = from.size() - std::min(word, from.size());
    return (body == 0 || copy(to, from.first(body))) && copy(to + body, from.subspan(body));
}

}  // namespace softhca::device
