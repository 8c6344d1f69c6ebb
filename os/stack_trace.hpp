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
    /// Takes the calling thread's. Names are looked up only when asked for.
    StackTrace();

    /// Whether the file name of some caller's module starts with `module`.
    bool passes_through(std::string_view module) const;
    /// A line for each call, with the module and offset that addr2line takes.
    std::string describe() const;

private:
    std::span<void* const> callers() const;

    std::array<void*, 64> frames_{};  ///< without inlining, our own may be more than half of them
    std::size_t size_;
};

}  // namespace softhca::os
