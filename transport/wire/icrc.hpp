#pragma once

#include <boost/endian/conversion.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "transport/wire/bytes.hpp"
#include "transport/wire/clmul.hpp"
#include "transport/wire/scalar_crc.hpp"

namespace softhca::transport {

inline constexpr std::size_t icrc_size = 4;

// The ways to compute a CRC. A processor that has one also has those before it.
#if defined(__x86_64__)
enum class CrcKernel : std::uint8_t { table, clmul, clmul_256, clmul_512 };
inline constexpr std::array crc_kernel_names{"table", "clmul", "clmul_256", "clmul_512"};
#elif defined(__aarch64__)
enum class CrcKernel : std::uint8_t { table, armv8 };
inline constexpr std::array crc_kernel_names{"table", "armv8"};
#else
enum class CrcKernel : std::uint8_t { table };
inline constexpr std::array crc_kernel_names{"table"};
#endif

[[gnu::noinline]] CrcKernel detect_crc_kernel();

inline CrcKernel best_crc_kernel() {
    static const CrcKernel best = detect_crc_kernel();
    return best;
}

/// A running invariant CRC: the CRC-32 of eight bytes of ones, which stand for InfiniBand's local
/// route header, and of whatever is added. The caller masks the fields that routers may change.
class Icrc {
public:
    explicit Icrc(CrcKernel kernel = best_crc_kernel())
        : kernel_(kernel), state_(is_scalar() ? crc_of_ones : remainder_of_ones) {}

    /// Starts from a real local route header instead, for an InfiniBand packet with no GRH.
    void restart_with(std::uint64_t lrh_in_memory) {
        const std::uint64_t inverted = boost::endian::native_to_little(std::uint64_t{0xffffffff});
        state_ = Block{};
        add_word(is_scalar() ? lrh_in_memory : lrh_in_memory ^ inverted);
    }

    /// Adds an integer's bytes, as they would lie in memory.
    template <std::unsigned_integral Word>
    [[gnu::always_inline]] void add_word(Word word) {
#ifdef __x86_64__
        if (kernel_ != CrcKernel::table) [[likely]] {
            state_ = clmul::append_word(state_, word);
            return;
        }
#endif
        const Word in_memory = word;
        add_scalar(reinterpret_cast<const std::uint8_t*>(&in_memory), sizeof in_memory, nullptr);
    }

    [[gnu::always_inline]] void add_words(std::uint64_t first, std::uint64_t second) {
#ifdef __x86_64__
        if (kernel_ != CrcKernel::table) [[likely]] {
            state_ = clmul::append_words(state_, first, second);
            return;
        }
#endif
        add_word(first);
        add_word(second);
    }

    /// Adds `bytes`, and stores the very same values at `copy` unless that is null. The copy is
    /// never read.
    void add(Bytes bytes, std::uint8_t* copy = nullptr) {
#ifdef __x86_64__
        if (kernel_ != CrcKernel::table) [[likely]] {
            if (bytes.size() < clmul::min_size_for_256 || kernel_ == CrcKernel::clmul) {
                state_ = clmul::append(state_, bytes.data(), bytes.size(), copy);
            } else if (bytes.size() < clmul::min_size_for_512 || kernel_ == CrcKernel::clmul_256) {
                state_ = clmul::append_256(state_, bytes.data(), bytes.size(), copy);
            } else {
                state_ = clmul::append_512(state_, bytes.data(), bytes.size(), copy);
            }
            return;
        }
#endif
        add_scalar(bytes.data(), bytes.size(), copy);
    }

    std::uint32_t value() const {
#ifdef __x86_64__
        if (kernel_ != CrcKernel::table) return ~clmul::reduce(state_);
#endif
        return static_cast<std::uint32_t>(state_[0]);
    }

private:
    static constexpr Block crc_of_ones{0x2144df1c, 0};
    // CRC-32 inverts the first four bytes of a message, which leaves four bytes of ones.
    static constexpr Block remainder_of_ones{0, ~0xffffffffLL};

    [[gnu::always_inline]] bool is_scalar() const {
#ifdef __x86_64__
        return kernel_ == CrcKernel::table;
#else
        return true;
#endif
    }

    [[gnu::always_inline]] void add_scalar(const std::uint8_t* bytes, std::size_t size,
                                           std::uint8_t* copy) {
#ifdef __aarch64__
        if (kernel_ == CrcKernel::armv8) [[likely]] {
            state_ = scalar_crc::append_by_armv8(state_, bytes, size, copy);
            return;
        }
#endif
        state_ = scalar_crc::append_by_table(state_, bytes, size, copy);
    }

    CrcKernel kernel_;
    Block state_;  ///< the CRC so far for a scalar kernel, otherwise an unreduced remainder
};

}  // namespace softhca::transport
