#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "os/text.hpp"

namespace softhca::os {

/// The names of a set of flags, for messages.
struct FlagNames {
    std::string_view prefix;
    std::array<const char*, 32> by_bit{};  ///< from bit 0; null for a bit that has no name

    /// Spells `flags` as a program would, such as "IBV_QP_STATE | IBV_QP_AV".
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
