#include "transport/wire/stores.hpp"

#include <algorithm>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace softhca::transport {

void copy_streaming(Bytes from, std::uint8_t* to) {
#ifdef __x86_64__
    // A line that is streamed only in part is slow, so both ends of the copy use ordinary stores.
    constexpr std::size_t line = 64;
    const std::size_t head = std::min(-reinterpret_cast<std::uintptr_t>(to) % line, from.size());
    to = std::copy_n(from.data(), head, to);
    for (from = from.subspan(head); from.size() >= line; from = from.subspan(line), to += line) {
        const auto* source = reinterpret_cast<const __m128i*>(from.data());
#pragma GCC unroll 4
        for (std::size_t i = 0; i < line / sizeof(__m128i); ++i)
            _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i, _mm_loadu_si128(source + i));
    }
#endif
    std::copy_n(from.data(), from.size(), to);
}

}  // namespace softhca::transport
