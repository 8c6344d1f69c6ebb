#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "fabric/config/logged_stack.hpp"
#include "fabric/config/test_log.hpp"

namespace softhca::shim {

/// libc's own definition, and not a sanitizer's stand-in.
void* find_in_libc(const char* name);

/// Where a signal has interrupted the thread, given the context that its handler got.
std::uintptr_t interrupted_instruction(const void* context);

/// A thread's stack, on its way to the log of `softhca test`. Once prepare() has been called, a
/// signal handler may use it.
class CallStack {
public:
    /// Returns false if this process is not part of a test.
    static bool prepare();

    /// Takes the calling thread's stack. If that is cut short, the frames so far remain.
    void capture();

    bool passes_through(std::uintptr_t first, std::uintptr_t last) const;
    /// Leaves out the frames of the handler of a signal that came at `instruction`.
    void start_at(std::uintptr_t instruction);

    /// Fills in the process, the thread and the frames, and adds the entry to the log.
    void log(fabric::TestLog::Kind kind, fabric::LoggedStack entry) const;

private:
    std::span<const std::uintptr_t> frames() const;

    std::array<std::uintptr_t, 128> addresses_{};  ///< return addresses, up to the first 0
    std::size_t first_ = 0;
};

}  // namespace softhca::shim
