#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "fabric/faults/rule.hpp"
#include "os/descriptor.hpp"

// The faults that `softhca fault` has set for a whole fabric: a file in its state folder.
namespace softhca::device {

inline constexpr std::size_t max_listed_faults = 64;

/// Whether its time is over, or its moment has passed.
inline bool is_spent(const Rule& rule, transport::Time now) {
    return now >= (rule.fault.is_instant() ? rule.start() : rule.end());
}

/// When one of them next comes into force or ends.
inline transport::Time next_change_of(std::span<const Rule> rules, transport::Time now) {
    transport::Time next = transport::never;
    for (const Rule& rule : rules) {
        for (const transport::Time edge : {rule.start(), rule.end()}) {
            if (edge > now) next = std::min(next, edge);
        }
    }
    return next;
}

/// Empty if there is no such file.
std::vector<Rule> read_fault_list(const os::Descriptor& folder);
/// For the daemon. Readers see the old list or the new.
void write_fault_list(const os::Descriptor& folder, std::span<const Rule> rules);

}  // namespace softhca::device
