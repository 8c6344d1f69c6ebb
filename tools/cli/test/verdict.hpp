#pragma once

#include <unistd.h>

#include <chrono>
#include <string>
#include <string_view>

#include "os/bounded_write.hpp"

namespace softhca::cli {

/// Even under --quiet. A reader that has gone must not change the exit status, as SIGPIPE would.
inline void print_verdict(std::string_view text) {
    os::BoundedWrite(STDERR_FILENO, std::chrono::hours(1)).write(text);
}

/// softhcaAddTest.cmake looks for the first words.
inline void print_failure(const std::string& cause) {
    print_verdict("softhca: the test fails: " + cause + '\n');
}

}  // namespace softhca::cli
