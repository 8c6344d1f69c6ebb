#include "device/chaos/atomic_cache.hpp"

#include <algorithm>
#include <cstring>

namespace softhca::device {

std::uint64_t* AtomicCache::find(std::uintptr_t address) {
    const auto found = words_.find(address);
    return found != words_.end() ? &found->second.value : nullptr;
}

void AtomicCache::hold(std::uintptr_t address, std::uint64_t value) {
    Word& word = words_[address];
    word = {value, word.holders + 1};
}

std::uint64_t AtomicCache::release(std::uintptr_t address) {
    const Word word = words_.at(address);
    if (--words_.at(address).holders == 0) words_.erase(address);
    return word.value;
}

void AtomicCache::write_through(std::uintptr_t address, transport::Bytes bytes) {
    constexpr std::uintptr_t size = sizeof(Word::value);
    const std::uintptr_t end = address + bytes.size();
    for (auto word = words_.lower_bound(address - address % size);
         word != words_.end() && word->first < end; ++word) {
        const std::uintptr_t from = std::max(address, word->first);
        const std::uintptr_t to = std::min(end, word->first + size);
        std::memcpy(reinterpret_cast<std::uint8_t*>(&word->second.value) + (from - word->first),
                    bytes.data() + (from - address), to - from);
    }
}

}  // namespace softhca::device
