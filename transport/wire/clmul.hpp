#pragma once

#include <cstddef>
#include <cstdint>

namespace softhca::transport {

/// A vector register's worth of bytes.
using Block = long long __attribute__((vector_size(16)));

}  // namespace softhca::transport

#ifdef __x86_64__

#include <emmintrin.h>

// CRC-32 by carry-less multiplication.
//
// Bytes are a polynomial over GF(2) whose first bit is the highest power. A message of any length
// is summed up in a remainder: one block that equals it modulo the generator. Appending n bits
// multiplies the remainder by x^n and adds them. Only reduce() pays for a division.
namespace softhca::transport::clmul {

/// The generator without its x^32, highest power in the lowest bit.
inline constexpr std::uint32_t generator = 0xedb88320;

/// What to multiply 64 bits by, to move them `bits` towards the start of the message. That is
/// x^(bits - 1), since the product of two bit-reversed numbers comes out one place early.
template <unsigned bits>
inline constexpr long long factor = [] {
    std::uint32_t power = 1U << 31;
    for (unsigned i = 1; i < bits; ++i) power = power >> 1 ^ ((power & 1) != 0 ? generator : 0);
    return static_cast<long long>(power) << 32;
}();

/// The product of the first halves. Unlike the intrinsic, this inlines into code that is compiled
/// for any processor; volatile keeps it behind the caller's check for the instruction.
inline Block multiply(Block block, long long by) {
    asm volatile("pclmulqdq $0, %1, %0" : "+x"(block) : "x"(Block{by, 0}));
    return block;
}

/// Appends an integer of up to 8 bytes, as it lies in memory.
template <typename Word>
inline Block append_word(Block remainder, Word word) {
    constexpr int size = sizeof(Word);
    const Block pushed_out = _mm_slli_epi64(remainder, 64 - 8 * size);
    const Block incoming = _mm_cvtsi64_si128(static_cast<long long>(word));
    const Block kept = _mm_srli_si128(remainder, size) | _mm_slli_si128(incoming, 16 - size);
    return kept ^ multiply(pushed_out, factor<128>);
}

/// The same for two words of 8 bytes, in half the instructions.
inline Block append_words(Block remainder, std::uint64_t first, std::uint64_t second) {
    constexpr Block factors{factor<192>, factor<128>};
    Block high = remainder;
    asm volatile("pclmulqdq $0x00, %1, %0" : "+x"(remainder) : "x"(factors));
    asm volatile("pclmulqdq $0x11, %1, %0" : "+x"(high) : "x"(factors));
    return remainder ^ high ^
           Block { static_cast<long long>(first), static_cast<long long>(second) };
}

/// Appends `size` bytes, reading each once, and stores them at `copy` unless that is null.
Block append(Block remainder, const std::uint8_t* bytes, std::size_t size, std::uint8_t* copy);
/// The same with vectors of 256 and of 512 bits, which pay from four vectors' worth of bytes on.
Block append_256(Block remainder, const std::uint8_t* bytes, std::size_t size, std::uint8_t* copy);
Block append_512(Block remainder, const std::uint8_t* bytes, std::size_t size, std::uint8_t* copy);
inline constexpr std::size_t min_size_for_256 = 128;
inline constexpr std::size_t min_size_for_512 = 256;

/// The remainder times x^32, modulo the generator: the CRC before its final inversion.
std::uint32_t reduce(Block remainder);

/// The product of two polynomials of 32 bits, modulo the generator.
std::uint32_t product(std::uint32_t left, std::uint32_t right);

}  // namespace softhca::transport::clmul

#endif
