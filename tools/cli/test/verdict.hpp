#pragma once

#include <unistd.h>

#include <chrono>
#include <string>
#include <string_view>

#include "fabric/config/settings.hpp"
#include "os/bounded_write.hpp"

namespace softhca::cli {

/// Writes to standard error, even under --quiet. It raises no SIGPIPE, which would change the
/// test's exit status.
inline void print_verdict(std::string_view text) {
    os::BoundedWrite(STDERR_FILENO, std::chrono::hours(1)).write(text);
}

/// Says why the test fails. softhcaAddTest.cmake looks for the first words.
inline void print_failure(const std::string& cause) {
    print_verdict("softhca: the test fails: " + cause + '\n');
}

/// Returns whether the fabric has carried what --require-traffic demands. If not, it prints why.
bool check_traffic(const fabric::Settings& settings, const std::string& program,
                   bool was_fabric_down);

}  // namespace softhca::cli
