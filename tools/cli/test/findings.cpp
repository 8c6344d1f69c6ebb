#include "tools/cli/test/findings.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "tools/cli/base/escape.hpp"
#include "tools/cli/test/verdict.hpp"

namespace softhca::cli {
namespace {

/// Long enough for a peer's retries to run out, so that it can print its own error.
constexpr std::chrono::seconds time_after_finding{5};

}  // namespace

void Findings::add(const fabric::LoggedFinding& finding) {
    if (!deadline_) deadline_ = std::chrono::steady_clock::now() + time_after_finding;
    const auto [entry, is_new] = is_printed_.try_emplace({finding.process, finding.text}, false);
    if (is_new) print_failure(printable(finding.process) + " has a strict finding");
    // A process that could not print its finding logs it a second time.
    if (finding.stream != fabric::LoggedFinding::identity_of(STDERR_FILENO) &&
        !std::exchange(entry->second, true)) {
        print_verdict(finding.text);
    }
}

bool Findings::may_continue() {
    if (!deadline_ || std::chrono::steady_clock::now() < *deadline_) return true;
    if (!std::exchange(has_stopped_test_, true)) {
        print_verdict(
            fmt::format("softhca: ending the test, which still runs {} s after a finding\n",
                        time_after_finding.count()));
    }
    return false;
}

}  // namespace softhca::cli
