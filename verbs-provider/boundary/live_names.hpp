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

/// A live attribute is a sysfs file whose value the provider computes when it is read. These are
/// their file names, apart from the numbered entries of tables. The shim checks the name on every
/// open, so that other files cost little.
inline constexpr auto live_names = [] {
    constexpr auto others =
        std::to_array<std::string_view>({"state", "phys_state", "lid", "lid_mask_count", "sm_lid",
                                         "sm_sl", "cap_mask", "node_desc"});
    constexpr auto counters = fabric::standard_counters.size() + fabric::hardware_counters.size();
    std::array<std::string_view, others.size() + counters> names;
    auto* next = std::ranges::copy(others, names.begin()).out;
    fabric::for_each_named_counter(
        [&](const char*, const fabric::NamedCounter& counter) { *next++ = counter.name; });
    return names;
}();

constexpr bool has_live_name(std::string_view path) {
    path.remove_prefix(path.rfind('/') + 1);
    const bool is_index = !path.empty() && path.size() <= 2 &&
                          path.find_first_not_of("0123456789") == std::string_view::npos;
    return is_index || std::ranges::find(live_names, path) != live_names.end();
}

/// A program that opens a live attribute gets a snapshot, which is a memfd that holds the value.
/// Its mode and its name mark it, so it is still recognised after dup, fork and exec. Any user may
/// write it, since the program may change its user.
inline constexpr mode_t snapshot_mode = S_IFREG | S_ISVTX | DEFFILEMODE;

/// Which attribute a snapshot stands for. The memfd's name is `prefix` and then these members, with
/// a space before each.
struct SnapshotOrigin {
    static constexpr std::string_view prefix = "softhca";

    std::uint64_t device = 0;  ///< of the file system
    std::uint64_t file = 0;    ///< the attribute's inode
    std::uint64_t tree = 0;    ///< the inode of the tree's root
    /// The path from the device's name on. It points into the text that was parsed.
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
