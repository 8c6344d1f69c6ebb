#include "transport/wire/clmul.hpp"

#ifdef __x86_64__

#include <immintrin.h>

#include <cstring>

#define SOFTHCA_128 gnu::target("pclmul")
#define SOFTHCA_256 gnu::target("pclmul,avx2,vpclmulqdq")
#define SOFTHCA_512 gnu::target("pclmul,avx512f,vpclmulqdq")

namespace softhca::transport::clmul {
namespace {

/// Reads through the input and copies what it has read. So the CRC is always that of the copy,
/// even if the application is writing to its buffer.
template <bool copying>
struct Input {
    const std::uint8_t* bytes;
    std::uint8_t* copy;
    std::size_t left;

    template <typename Word>
    Word take() {
        Word word;
        std::memcpy(&word, bytes, sizeof word);
        if constexpr (copying) std::memcpy(copy, &word, sizeof word);
        skip(sizeof word);
        return word;
    }

    [[SOFTHCA_256]] __m256i take_pair() {
        const __m256i pair = _mm256_loadu_si256(reinterpret_cast<const __m256i_u*>(bytes));
        if constexpr (copying) _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(copy), pair);
        skip(sizeof pair);
        return pair;
    }

    [[SOFTHCA_512]] __m512i take_quad() {
        const __m512i quad = _mm512_loadu_si512(bytes);
        if constexpr (copying) _mm512_storeu_si512(copy, quad);
        skip(sizeof quad);
        return quad;
    }

    /// The frame's lines often come from another core, and the next frame follows it.
    void prefetch(std::size_t size) const {
        constexpr std::size_t distance = 2048;
        for (std::size_t line = 0; line < size; line += 64) {
            const auto ahead =
                reinterpret_cast<std::uintptr_t>(copying ? copy : bytes) + distance + line;
            if constexpr (copying) {
                asm("prefetchw (%0)" : : "r"(ahead));
            } else {
                __builtin_prefetch(reinterpret_cast<const void*>(ahead));
            }
        }
    }

    void skip(std::size_t size) {
        bytes += size;
        if constexpr (copying) copy += size;
        left -= size;
    }
};

/// Folds a block: its remainder once `distance` more bytes follow it.
template <unsigned distance>
[[SOFTHCA_128]] Block fold(Block block) {
    constexpr Block factors{factor<8 * distance + 64>, factor<8 * distance>};
    return _mm_clmulepi64_si128(block, factors, 0x00) ^ _mm_clmulepi64_si128(block, factors, 0x11);
}

template <unsigned distance>
[[SOFTHCA_256]] __m256i fold_pair(__m256i pair) {
    constexpr long long first = factor<8 * distance + 64>;
    constexpr long long second = factor<8 * distance>;
    constexpr __m256i factors{first, second, first, second};
    return _mm256_clmulepi64_epi128(pair, factors, 0x00) ^
           _mm256_clmulepi64_epi128(pair, factors, 0x11);
}

template <unsigned distance>
[[SOFTHCA_512]] __m512i fold_quad(__m512i quad) {
    constexpr long long first = factor<8 * distance + 64>;
    constexpr long long second = factor<8 * distance>;
    constexpr __m512i factors{first, second, first, second, first, second, first, second};
    return _mm512_clmulepi64_epi128(quad, factors, 0x00) ^
           _mm512_clmulepi64_epi128(quad, factors, 0x11);
}

// In each loop, only one fold in four waits for the round before, so the multiplier stays busy.
template <bool copying>
[[SOFTHCA_128, gnu::always_inline]] inline Block absorb(Block remainder, Input<copying> input) {
    while (input.left >= 64) {
        Block sum = fold<48>(input.template take<Block>());
        sum ^= fold<32>(input.template take<Block>());
        sum ^= fold<16>(input.template take<Block>());
        sum ^= input.template take<Block>();
        remainder = fold<64>(remainder) ^ sum;
    }
    while (input.left >= 16) remainder = fold<16>(remainder) ^ input.template take<Block>();
    if (input.left == 0) return remainder;
    if (input.left >= 8) remainder = append_word(remainder, input.template take<std::uint64_t>());
    if (input.left >= 4) remainder = append_word(remainder, input.template take<std::uint32_t>());
    if (input.left >= 2) remainder = append_word(remainder, input.template take<std::uint16_t>());
    if (input.left >= 1) remainder = append_word(remainder, input.template take<std::uint8_t>());
    return remainder;
}

template <bool copying>
[[SOFTHCA_256]] Block absorb_256(Block remainder, Input<copying> input) {
    __m256i pair = _mm256_set_m128i(remainder, Block{});
    while (input.left >= 128) {
        input.prefetch(128);
        __m256i sum = fold_pair<96>(input.take_pair());
        sum ^= fold_pair<64>(input.take_pair());
        sum ^= fold_pair<32>(input.take_pair());
        sum ^= input.take_pair();
        pair = fold_pair<128>(pair) ^ sum;
    }
    remainder = fold<16>(_mm256_castsi256_si128(pair)) ^ _mm256_extracti128_si256(pair, 1);
    // Some processors stall on SSE instructions while the upper halves are in use.
    _mm256_zeroupper();
    return absorb(remainder, input);
}

template <bool copying>
[[SOFTHCA_512]] Block absorb_512(Block remainder, Input<copying> input) {
    __m512i quad{0, 0, 0, 0, 0, 0, remainder[0], remainder[1]};
    while (input.left >= 256) {
        input.prefetch(256);
        __m512i sum = fold_quad<192>(input.take_quad());
        sum ^= fold_quad<128>(input.take_quad());
        sum ^= fold_quad<64>(input.take_quad());
        sum ^= input.take_quad();
        quad = fold_quad<256>(quad) ^ sum;
    }
    remainder = Block{quad[6], quad[7]};
    remainder ^= fold<16>(Block{quad[4], quad[5]});
    remainder ^= fold<32>(Block{quad[2], quad[3]});
    remainder ^= fold<48>(Block{quad[0], quad[1]});
    _mm256_zeroupper();
    return absorb(remainder, input);
}

constexpr long long whole_generator = static_cast<long long>(generator) << 1 | 1;

/// The leading 32 terms of x^64 divided by the generator.
consteval long long reciprocal() {
    long long quotient = 0;
    long long rest = 1;
    for (int i = 0; i < 32; ++i, rest >>= 1) {
        if ((rest & 1) == 0) continue;
        quotient |= 1LL << i;
        rest ^= whole_generator;
    }
    return quotient;
}

/// Barrett's reduction: a multiplication finds the quotient.
std::uint32_t modulo_generator(Block in_64_bits) {
    const Block quotient = multiply(in_64_bits, reciprocal()) & Block{0xffffffff, 0};
    const Block rest = in_64_bits ^ multiply(quotient, whole_generator);
    return static_cast<std::uint32_t>(rest[0] >> 32);
}

}  // namespace

[[SOFTHCA_128]] Block append(Block remainder, const std::uint8_t* bytes, std::size_t size,
                             std::uint8_t* copy) {
    if (copy == nullptr) return absorb(remainder, Input<false>{bytes, copy, size});
    return absorb(remainder, Input<true>{bytes, copy, size});
}

Block append_256(Block remainder, const std::uint8_t* bytes, std::size_t size, std::uint8_t* copy) {
    if (copy == nullptr) return absorb_256(remainder, Input<false>{bytes, copy, size});
    return absorb_256(remainder, Input<true>{bytes, copy, size});
}

Block append_512(Block remainder, const std::uint8_t* bytes, std::size_t size, std::uint8_t* copy) {
    if (copy == nullptr) return absorb_512(remainder, Input<false>{bytes, copy, size});
    return absorb_512(remainder, Input<true>{bytes, copy, size});
}

std::uint32_t reduce(Block remainder) {
    const Block second_half = _mm_srli_si128(remainder, 8);
    const Block in_96_bits = multiply(remainder, factor<96>) ^ _mm_slli_si128(second_half, 4);
    return modulo_generator(_mm_srli_si128(multiply(in_96_bits, factor<64>) ^ in_96_bits, 8));
}

std::uint32_t product(std::uint32_t left, std::uint32_t right) {
    return modulo_generator(multiply(Block{left, 0}, static_cast<long long>(right) << 1));
}

}  // namespace softhca::transport::clmul

#undef SOFTHCA_128
#undef SOFTHCA_256
#undef SOFTHCA_512

#endif
