#pragma once

#include <cstdint>
#include <string_view>

namespace softhca::daemon {

/// FNV-1a. Unlike std::hash, it is the same in every build.
constexpr std::uint64_t stable_hash(std::string_view text) {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const char letter : text)
        hash = (hash ^ static_cast<std::uint8_t>(letter)) * 0x100000001b3;
    return hash;
}

}  // namespace softhca::daemon
