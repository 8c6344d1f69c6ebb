#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

#include "fabric/telemetry/counter_names.hpp"

namespace softhca {

/// The last part of every live attribute's path, unless that is an index into a table. The shim
/// passes over files with other names, which is how it can afford to look at each open.
inline constexpr auto live_names = [] {
    constexpr auto others =
        std::to_array<std::string_view>({"state", "phys_state", "lid", "lid_mask_count", "sm_lid",
                                         "sm_sl", "cap_mask", "node_desc"});
    constexpr auto counters = device::standard_counters.size() + device::hardware_counters.size();
    std::array<std::string_view, others.size() + counters> names;
    auto* next = std::ranges::copy(others, names.begin()).out;
    device::for_each_named_counter(
        [&](const char*, const device::NamedCounter& counter) { *next++ = counter.name; });
    return names;
}();

constexpr bool has_live_name(std::string_view path) {
    path.remove_prefix(path.rfind('/') + 1);
    const bool is_index = !path.empty() && path.size() <= 2 &&
                          path.find_first_not_of("0123456789") == std::string_view::npos;
    return is_index || std::ranges::find(live_names, path) != live_names.end();
}

/// A program that opens a live attribute gets a snapshot: a memfd that holds the value. Its mode
/// and its name say so, and so it is recognised after dup, fork and exec. Any user may write it,
/// since the program may become another.
inline constexpr mode_t snapshot_mode = S_IFREG | S_ISVTX | DEFFILEMODE;

/// A snapshot's name is the prefix and then these, with a space before each.
struct SnapshotOrigin {
    static constexpr std::string_view prefix = "softhca";

    std::uint64_t device = 0;  ///< of the file system
    std::uint64_t file = 0;    ///< the attribute's inode
    std::uint64_t tree = 0;    ///< the inode of the tree's root
    /// From the device's name on. It refers to the text that was parsed.
    std::string_view path;

    static std::optional<SnapshotOrigin> parse(std::string_view name) {
        if (!name.starts_with(prefix)) return std::nullopt;
        SnapshotOrigin origin;
        const char* next = name.begin() + prefix.size();
        for (std::uint64_t* number : {&origin.device, &origin.file, &origin.tree}) {
            if (next == name.end()) return std::nullopt;
            next = std::from_chars(next + 1, name.end(), *number).ptr;
        }
        if (next == name.end()) return std::nullopt;
        origin.path = {next + 1, name.end()};
        return origin;
    }
};

}  // namespace softhca
