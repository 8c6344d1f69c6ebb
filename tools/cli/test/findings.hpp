#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "fabric/config/test_log.hpp"
#include "tools/cli/test/thread_stack.hpp"
#include "transport/time.hpp"

namespace softhca::cli {

/// Prints what goes wrong in a test's processes, and passes it on to the log of an outer test.
class Findings {
public:
    explicit Findings(std::shared_ptr<const fabric::TestLog> outer) : outer_(std::move(outer)) {}

    /// Prints a finding of --strict, unless its process has printed it to our standard error.
    void add(const fabric::LoggedFinding& finding);
    void add_crash(const ThreadStack& stack);
    /// Counts the program's death by `signal` if that is a crash which no process has logged, as
    /// that of a static program is.
    void add_death(const std::string& program, int signal);
    /// Later findings are ignored, since they come of ending the test.
    void time_out(transport::Duration timeout);
    void add_hangs(const std::vector<fabric::TestFinding>& processes);

    bool empty() const { return causes_.empty(); }
    /// The test's exit status, given that there are findings.
    int status() const;

    /// Turns false a few seconds after the first finding. A finding ends its process, and the
    /// test's other processes may wait for that one for ever.
    bool may_continue();

private:
    using Cause = fabric::TestFinding::Cause;

    void add_crash(const std::string& process, const std::string& text);
    void record(const fabric::TestFinding& finding);

    std::shared_ptr<const fabric::TestLog> outer_;  ///< may be null
    std::set<Cause> causes_;
    /// Whether we have printed each finding of --strict, by its process and its text. Processes in
    /// different PID namespaces may have the same name and number.
    std::map<std::pair<std::string, std::string>, bool> is_printed_;
    std::optional<std::chrono::steady_clock::time_point> deadline_;
    bool has_stopped_test_ = false;
};

}  // namespace softhca::cli
