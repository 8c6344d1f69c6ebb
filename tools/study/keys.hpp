#pragma once

#include <span>
#include <string_view>

#include "tools/study/scenario.hpp"
#include "tools/study/values.hpp"

namespace softhca::study {

/// What a study file can set, and a sweep vary.
struct Key {
    std::string_view table;  ///< empty at the top of the file
    std::string_view name;
    /// A key of the table `flow` is for `flow`, and the others are for `run`.
    void (*read)(const toml::node& value, Scenario& run, FlowPlan& flow);
    bool is_required = false;
};

std::span<const Key> study_keys();

}  // namespace softhca::study
