#include "tools/cli/test/findings.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "fabric/config/quantity.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/base/exit_status.hpp"
#include "tools/cli/test/verdict.hpp"

namespace softhca::cli {
namespace {

/// Long enough for a peer's retries to run out, so that it can print its own error.
constexpr std::chrono::seconds time_after_finding{5};

std::string signal_name(int signal) {
    const char* name = sigabbrev_np(signal);
    return name != nullptr ? os::text("SIG", name) : os::text("signal ", signal);
}

std::string cause_of_crash(const fabric::LoggedStack& crash) {
    using End = fabric::LoggedStack::End;
    if (crash.signal == 0) return "a sanitizer has found an error";
    std::string cause = signal_name(crash.signal);
    if (crash.has_address != 0) cause += fmt::format(" at the address {:#x}", crash.address);
    if (crash.end == End::by_exit_from_handler) cause += ", whose handler has exited";
    if (crash.end == End::by_sanitizer) cause += ", which a sanitizer has reported";
    return cause;
}

}  // namespace

void Findings::add(const fabric::LoggedFinding& finding) {
    if (causes_.contains(Cause::hang)) return;
    const auto [entry, is_new] = is_printed_.try_emplace({finding.process, finding.text}, false);
    if (is_new) {
        record({Cause::strict, printable(finding.process), finding.text});
        print_failure(printable(finding.process) + " has a strict finding");
    }
    // A process that could not print its finding logs it a second time.
    if (finding.stream != fabric::LoggedFinding::identity_of(STDERR_FILENO) &&
        !std::exchange(entry->second, true)) {
        print_verdict(finding.text);
    }
}

void Findings::add_crash(const ThreadStack& stack) {
    if (!causes_.contains(Cause::hang))
        add_crash(stack.title(), cause_of_crash(stack) + '\n' + stack.describe());
}

void Findings::add_death(const std::string& program, int signal) {
    if (empty() && std::ranges::count(fabric::crash_signals, signal) != 0)
        add_crash(printable(program), signal_name(signal) + ", with no stack\n");
}

void Findings::add_crash(const std::string& process, const std::string& text) {
    record({Cause::crash, process, text});
    print_failure(process + " has crashed: " + text.substr(0, text.size() - 1));
}

void Findings::time_out(transport::Duration timeout) {
    causes_.insert(Cause::hang);
    print_failure("it still runs after its time-out of " + fabric::spell_time(timeout));
}

void Findings::add_hangs(const std::vector<fabric::TestFinding>& processes) {
    for (const fabric::TestFinding& hang : processes) {
        record(hang);
        print_verdict("softhca: " + hang.process + ": " + hang.text);
    }
}

void Findings::record(const fabric::TestFinding& finding) {
    causes_.insert(finding.cause);
    if (!deadline_) deadline_ = std::chrono::steady_clock::now() + time_after_finding;
    if (outer_) outer_->add(fabric::TestLog::Kind::inner_finding, finding.encode());
}

int Findings::status() const {
    if (causes_.contains(Cause::strict)) return status_finding;
    return causes_.contains(Cause::crash) ? status_crash : status_timeout;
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
