#pragma once

#include <array>
#include <csignal>
#include <cstdint>

namespace softhca::fabric {

/// `softhca test --catch-crashes` sets this to 1 for the shim.
inline constexpr const char* catch_crashes_variable = "SOFTHCA_CATCH_CRASHES";

/// `softhca test --timeout` sets this for the shim and the provider.
inline constexpr const char* timed_test_variable = "SOFTHCA_TEST_IS_TIMED";

/// Asks a thread for its stack. Runtimes take real-time signals from either end of their range.
inline int stack_request_signal() {
    return SIGRTMAX - 9;
}

inline constexpr std::array crash_signals{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};

/// A thread's stack, as the shim writes it to the test's log from a signal handler. The path of
/// each frame's module follows, with a null byte after each. `softhca test` looks the names up.
struct LoggedStack {
    /// How a process that has crashed came to its end.
    enum class End : std::uint32_t { by_signal, by_exit_from_handler, by_sanitizer };

    std::array<char, 64> program{};  ///< ends with a null byte
    std::int32_t process = 0;
    std::int32_t thread = 0;
    End end{};
    std::int32_t signal = 0;
    std::uint32_t has_address = 0;  ///< whether the signal came of an access to `address`
    std::uint32_t depth = 0;
    std::uint64_t address = 0;
    std::array<std::uint64_t, 64> offsets{};  ///< of each frame's instruction, in its module
};

}  // namespace softhca::fabric
