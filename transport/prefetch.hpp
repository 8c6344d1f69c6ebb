#pragma once

#include <cstddef>
#include <cstdint>

namespace softhca::transport {

/// Prefetches all the cache lines of a range at once. The range need not be valid.
inline void prefetch(const void* start, std::size_t size) {
    constexpr std::size_t line_size = 64;
    const auto address = reinterpret_cast<std::uintptr_t>(start);
#pragma GCC unroll 16
    for (std::size_t offset = 0; offset < size + line_size - 1; offset += line_size) {
        __builtin_prefetch(reinterpret_cast<const void*>(address + offset));
    }
    asm volatile("");  // or GCC finds that the caller has no effect, and drops it
}

}  // namespace softhca::transport
