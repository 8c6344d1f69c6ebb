#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace softhca::os {

/// The calls that led into the library that this code is linked into.
class StackTrace {
public:
    /// Captures the calling thread's stack. Names are looked up only when asked for.
    StackTrace();

    /// Whether the file name of some caller's module starts with `module`.
    bool passes_through(std::string_view module) const;
    /// A line for each call, with the module and offset that addr2line takes.
    std::string describe() const;

private:
    std::span<void* const> callers() const;

    std::array<void*, 64> frames_{};  ///< ours alone can take 32, in a build without inlining
    std::size_t size_;
};

}  // namespace softhca::os
