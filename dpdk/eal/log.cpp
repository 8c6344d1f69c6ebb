#include "dpdk/eal/log.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <sstream>
#include <utility>

#include "os/bounded_write.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): see guest.cpp
FILE* __wrap_stderr = nullptr;

namespace softhca::dpdk {
namespace {

// None of these has a destructor, since DPDK's threads outlive main().
std::mutex log_mutex;
std::array<char, 1024> log_text;
std::size_t log_size = 0;
std::atomic<bool> log_echoes = false;

/// Keeps the beginning, which names the cause; the rest tells of its consequences.
ssize_t keep_log(void* /*cookie*/, const char* text, std::size_t size) {
    const std::scoped_lock lock(log_mutex);
    const std::size_t kept = std::min(size, log_text.size() - log_size);
    std::copy_n(text, kept, log_text.begin() + log_size);
    log_size += kept;
    if (log_echoes) os::BoundedWrite(STDERR_FILENO, os::message_patience).write({text, size});
    return static_cast<ssize_t>(size);
}

/// DPDK's earliest constructors have the same priority, and are linked after this one.
[[gnu::constructor(101)]] void open_log() {
    __wrap_stderr = fopencookie(nullptr, "w", {.write = keep_log});
    setvbuf(__wrap_stderr, nullptr, _IONBF, 0);
}

}  // namespace

std::string take_log() {
    const std::scoped_lock lock(log_mutex);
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
