#pragma once

#include <cstdint>

namespace softhca::transport {

/// A packet sequence number. It wraps at 2^24, so it has distances but no order.
class Psn {
public:
    static constexpr std::uint32_t modulus = 1U << 24;

    constexpr Psn() = default;
    constexpr explicit Psn(std::uint32_t value) : value_(value % modulus) {}

    constexpr std::uint32_t value() const { return value_; }
    constexpr bool operator==(const Psn&) const = default;

    constexpr Psn operator+(std::uint32_t count) const { return Psn(value_ + count); }
    constexpr Psn operator-(std::uint32_t count) const { return Psn(value_ - count); }
    constexpr Psn& operator+=(std::uint32_t count) { return *this = *this + count; }
    constexpr Psn& operator++() { return *this += 1; }

    /// How many steps forward lead from `earlier` to this one.
    constexpr std::uint32_t since(Psn earlier) const { return (value_ - earlier.value_) % modulus; }
    /// Whether this one lies in [begin, end).
    constexpr bool within(Psn begin, Psn end) const { return since(begin) < end.since(begin); }

private:
    std::uint32_t value_ = 0;
};

enum class Arrival { duplicate, expected, ahead };

constexpr Arrival classify(Psn received, Psn expected) {
    if (received == expected) return Arrival::expected;
    return received.since(expected) < Psn::modulus / 2 ? Arrival::ahead : Arrival::duplicate;
}

}  // namespace softhca::transport
