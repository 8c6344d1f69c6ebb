#include "verbs-provider/strict/finding.hpp"

#include <stdio_ext.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cwchar>

#include "os/bounded_write.hpp"
#include "verbs-provider/verbs/objects.hpp"

namespace softhca::provider::strict {
namespace {

/// Longer than for a warning, since these are the process's last words.
constexpr std::chrono::seconds finding_patience{1};

/// Not by fflush, which could raise a signal or wait for ever.
void write_buffered_output() {
    if (ftrylockfile(stdout) != 0 || std::fwide(stdout, 0) > 0) return;
    os::BoundedWrite(fileno(stdout), finding_patience)
        .write({stdout->_IO_write_base, __fpending(stdout)});
    __fpurge(stdout);  // ThreadSanitizer's _exit would flush it once more
}

}  // namespace

const device::TestLog* Finding::test_log_of(const ibv_context& context) {
    return OpenDevice::of(const_cast<ibv_context*>(&context)).core.test_log();
}

void Finding::tell_test(std::string stream) const {
    if (test_log_ == nullptr) return;
    const device::LoggedFinding finding{
        os::text(program_invocation_short_name, " (process ", getpid(), ')'), std::move(stream),
        text_};
    test_log_->add(device::TestLog::Kind::finding, finding.encode());
}

Finding& Finding::at(std::string_view event, const Stack& stack) {
    if (stack) text_ += os::text("  ", event, " at:\n", stack->describe());
    return *this;
}

void Finding::report() {
    at("found", current_stack());
    // First, since the process may be killed while it waits for room to print.
    tell_test(device::LoggedFinding::identity_of(STDERR_FILENO));
    // What the program has printed shows how far it got. No exit handler runs, since those use
    // verbs, and our caller holds locks.
    write_buffered_output();
    if (!os::BoundedWrite(STDERR_FILENO, finding_patience).write(text_)) tell_test("");
    _exit(device::status_finding);
}

}  // namespace softhca::provider::strict
