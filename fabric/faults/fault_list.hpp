#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "fabric/faults/rule.hpp"
#include "os/descriptor.hpp"

// The faults that `softhca fault` has set for a whole fabric: a file in its state folder.
namespace softhca::fabric {

inline constexpr std::size_t max_listed_faults = 64;

/// Whether the rule can have no more effect.
inline bool has_expired(const Rule& rule, transport::Time now) {
    return now >= (rule.fault.is_timed_one_shot() ? rule.start() : rule.end());
}

/// When one of the rules next comes into force or ends.
inline transport::Time next_change_of(std::span<const Rule> rules, transport::Time now) {
    transport::Time next = transport::never;
    for (const Rule& rule : rules) {
        for (const transport::Time edge : {rule.start(), rule.end()}) {
            if (edge > now) next = std::min(next, edge);
        }
    }
    return next;
}

/// Returns no rules if the folder has no list.
std::vector<Rule> read_fault_list(const os::Descriptor& folder);
/// Replaces the list atomically. Only the daemon calls this.
void write_fault_list(const os::Descriptor& folder, std::span<const Rule> rules);

}  // namespace softhca::fabric
