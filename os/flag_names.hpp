#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "os/text.hpp"

namespace softhca::os {

/// The names of a set of flags, for messages.
struct FlagNames {
    std::string_view prefix;
    std::span<const char* const> by_bit;  ///< from bit 0; null for a bit that has no name

    /// As a program would write them.
    std::string of(std::uint64_t flags) const {
        std::string list;
        for (; flags != 0; flags &= flags - 1) {
            const std::size_t bit = std::countr_zero(flags);
            const char* name = bit < by_bit.size() ? by_bit[bit] : nullptr;
            if (!list.empty()) list += " | ";
            list += name != nullptr ? text(prefix, name) : text(Hex{std::uint64_t{1} << bit});
        }
        return list;
    }
};

}  // namespace softhca::os
