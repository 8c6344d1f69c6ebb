#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace softhca::os {

/// Gives a line `    #N frame` for each call, and for each function that was inlined there. For an
/// address that is not a return address, such as that of a faulting instruction, pass it plus one.
std::string describe_stack(std::span<void* const> return_addresses);

/// The calls that led into the library that this code is linked into.
class StackTrace {
public:
    /// Captures the calling thread's stack. Names are looked up only when asked for.
    StackTrace();

    /// Whether the file name of some caller's module starts with `module`.
    bool passes_through(std::string_view module) const;
    /// The return addresses, from the call into this library outwards.
    std::span<void* const> callers() const;
    std::string describe() const { return describe_stack(callers()); }

private:
    std::array<void*, 64> frames_{};  ///< ours alone can take 32, in a build without inlining
    std::size_t size_;
};

}  // namespace softhca::os
