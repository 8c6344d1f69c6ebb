#pragma once

#include <span>
#include <string_view>

#include "tools/study/scenario.hpp"
#include "tools/study/values.hpp"

namespace softhca::study {

/// A key that a study file can set, or that a sweep can vary.
struct Key {
    std::string_view table;  ///< empty at the top of the file
    std::string_view name;
    std::string_view example;  ///< a value, as it is written in TOML
    std::string_view help;
    /// Stores the value: in `flow` for a key of [[flow]], and otherwise in `run`.
    void (*read)(const toml::node& value, Scenario& run, FlowPlan& flow);
    bool is_required = false;
};

std::span<const Key> study_keys();

}  // namespace softhca::study
