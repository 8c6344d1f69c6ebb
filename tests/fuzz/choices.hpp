#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>

#include "transport/wire/bytes.hpp"

namespace softhca::transport {

/// A broken rule is a finding: libFuzzer prints the stack and saves the input.
inline void require(bool holds, const char* rule) {
    if (holds) return;
    std::fprintf(stderr, "Broken rule: %s\n", rule);
    std::abort();
}

/// A fuzzer's input, read as a row of decisions. Past its end come zeros, and zero always stands
/// for good behaviour, so that short inputs get far without a corpus.
class Choices {
public:
    explicit Choices(Bytes input) : rest_(input) {}

    bool are_left() const { return !rest_.empty(); }

    std::uint8_t byte() {
        if (rest_.empty()) return 0;
        const std::uint8_t first = rest_.front();
        rest_ = rest_.subspan(1);
        return first;
    }

    template <typename Number>
    Number any() {
        std::uint64_t number = 0;
        for (std::size_t i = 0; i < sizeof(Number); ++i) number |= std::uint64_t{byte()} << 8 * i;
        return static_cast<Number>(number);
    }

    /// `limit` is from 1 to 256.
    std::uint8_t below(std::size_t limit) { return static_cast<std::uint8_t>(byte() % limit); }
    /// From -128 to 127, to be added to an unsigned number.
    int small_offset() { return static_cast<std::int8_t>(byte()); }
    bool flag() { return below(2) == 1; }
    bool rarely() { return below(8) == 5; }

    template <typename Value>
    Value one_of(std::initializer_list<Value> values) {
        return values.begin()[below(values.size())];
    }

    /// One of the last few of `items`, which has some.
    auto& recent(auto& items) { return items[items.size() - 1 - byte() % 16 % items.size()]; }

private:
    Bytes rest_;
};

}  // namespace softhca::transport
