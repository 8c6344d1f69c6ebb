#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "fabric/config/test_log.hpp"

namespace softhca::cli {

/// The findings of --strict in a test's processes.
class Findings {
public:
    /// Prints the finding, unless its process has already printed it to our standard error.
    void add(const fabric::LoggedFinding& finding);
    bool empty() const { return is_printed_.empty(); }

    /// Turns false a few seconds after the first finding. A finding ends its process, and the
    /// test's other processes may wait for that one for ever.
    bool may_continue();

private:
    /// Whether we have printed each, by its process and its text. Processes in different PID
    /// namespaces may have the same name and number.
    std::map<std::pair<std::string, std::string>, bool> is_printed_;
    std::optional<std::chrono::steady_clock::time_point> deadline_;
    bool has_stopped_test_ = false;
};

}  // namespace softhca::cli
