#include "verbs-provider/strict/finding.hpp"

#include <stdio_ext.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cwchar>

#include "fabric/config/test_log.hpp"
#include "os/bounded_write.hpp"
#include "os/stack_frame.hpp"

namespace softhca::provider::strict {
namespace {

/// This is longer than for a warning, since a finding is the last that the process prints.
constexpr std::chrono::seconds finding_timeout{1};

/// Writes what stdout has buffered. fflush could raise a signal, or block for ever.
void write_buffered_output() {
    if (ftrylockfile(stdout) != 0 || std::fwide(stdout, 0) > 0) return;
    os::BoundedWrite(fileno(stdout), finding_timeout)
        .write({stdout->_IO_write_base, __fpending(stdout)});
    __fpurge(stdout);  // ThreadSanitizer's _exit would flush it once more
}

/// A call of free() comes through the shim, whose frames are no more of interest than ours.
std::span<void* const> programs_calls(const os::StackTrace& stack) {
    const auto is_in_shim = [](const void* call) {
        return os::StackFrame::locate(call).module.ends_with("/libsofthca-shim.so");
    };
    const std::span<void* const> calls = stack.callers();
    return {std::ranges::find_if_not(calls, is_in_shim), calls.end()};
}

}  // namespace

Finding& Finding::at(std::string_view event, const Stack& stack) {
    if (stack) calls_.emplace_back(event, stack);
    return *this;
}

void Finding::report() {
    if (checks.has(check_)) at("found", current_stack()).report_without_caller();
}

void Finding::report_without_caller() const {
    if (!checks.has(check_)) return;
    const std::string text = describe();
    // The log comes first, since the process may be killed while it waits for room to print.
    add_to_test_log(fabric::LoggedFinding::identity_of(STDERR_FILENO), text);
    // What the program has printed shows how far it got. No exit handler runs, since those use
    // verbs, and our caller holds locks.
    write_buffered_output();
    if (!os::BoundedWrite(STDERR_FILENO, finding_timeout).write(text)) add_to_test_log("", text);
    _exit(fabric::status_finding);
}

std::string Finding::describe() const {
    std::string text = headline_;
    for (const auto& [event, stack] : calls_)
        text += os::text("  ", event, " at:\n", os::describe_stack(programs_calls(*stack)));
    return os::text(text, "  --strict=no-", fabric::StrictChecks::name_of(check_),
                    " switches this check off\n");
}

void Finding::add_to_test_log(std::string stream, const std::string& text) const {
    if (test_log_ == nullptr) return;
    const fabric::LoggedFinding finding{
        os::text(program_invocation_short_name, " (process ", getpid(), ')'), std::move(stream),
        text};
    test_log_->add(fabric::TestLog::Kind::finding, finding.encode());
}

}  // namespace softhca::provider::strict
