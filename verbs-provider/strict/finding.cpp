#include "verbs-provider/strict/finding.hpp"

#include <stdio_ext.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cwchar>

#include "os/bounded_write.hpp"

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

}  // namespace

void Finding::add_to_test_log(std::string stream) const {
    if (test_log_ == nullptr) return;
    const fabric::LoggedFinding finding{
        os::text(program_invocation_short_name, " (process ", getpid(), ')'), std::move(stream),
        text_};
    test_log_->add(fabric::TestLog::Kind::finding, finding.encode());
}

Finding& Finding::at(std::string_view event, const Stack& stack) {
    if (stack) text_ += os::text("  ", event, " at:\n", stack->describe());
    return *this;
}

void Finding::report() {
    at("found", current_stack());
    // The log comes first, since the process may be killed while it waits for room to print.
    add_to_test_log(fabric::LoggedFinding::identity_of(STDERR_FILENO));
    // What the program has printed shows how far it got. No exit handler runs, since those use
    // verbs, and our caller holds locks.
    write_buffered_output();
    if (!os::BoundedWrite(STDERR_FILENO, finding_timeout).write(text_)) add_to_test_log("");
    _exit(fabric::status_finding);
}

}  // namespace softhca::provider::strict
