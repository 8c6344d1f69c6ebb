#include "dpdk/eal/log.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <sstream>
#include <utility>

#include "os/bounded_write.hpp"
#include "os/mutex.hpp"

// The linker gives this to DPDK in place of stderr: see wrapped_calls.cpp.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
FILE* __wrap_stderr = nullptr;

namespace softhca::dpdk {
namespace {

// None of these has a destructor, since DPDK's threads outlive main().
constinit os::Mutex log_mutex;
std::array<char, 1024> log_text GUARDED_BY(log_mutex);
std::size_t log_size GUARDED_BY(log_mutex) = 0;
std::atomic<bool> log_echoes = false;

/// Keeps only the beginning of the log, since the first messages name the cause of a failure.
ssize_t keep_log(void* /*cookie*/, const char* text, std::size_t size) {
    const os::LockGuard lock(log_mutex);
    const std::size_t kept = std::min(size, log_text.size() - log_size);
    std::copy_n(text, kept, log_text.begin() + log_size);
    log_size += kept;
    if (log_echoes) os::BoundedWrite(STDERR_FILENO, os::message_timeout).write({text, size});
    return static_cast<ssize_t>(size);
}

/// DPDK's earliest constructors have the same priority, and are linked after this one.
[[gnu::constructor(101)]] void open_log() {
    __wrap_stderr = fopencookie(nullptr, "w", {.write = keep_log});
    setvbuf(__wrap_stderr, nullptr, _IONBF, 0);
}

}  // namespace

std::string take_log() {
    const os::LockGuard lock(log_mutex);
    std::istringstream lines(std::string(log_text.data(), std::exchange(log_size, 0)));
    std::string summary;
    for (std::string line; std::getline(lines, line);) {
        // EAL reads its arguments twice, and logs a fatal message twice.
        if (summary.find(line) != std::string::npos || line.starts_with("EAL: FATAL")) continue;
        summary += (summary.empty() ? " (DPDK: " : "; ") + line;
    }
    return summary.empty() ? summary : summary + ")";
}

void echo_log() {
    log_echoes = true;
}

}  // namespace softhca::dpdk
