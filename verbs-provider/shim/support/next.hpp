#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstddef>

namespace softhca::shim {

/// A symbol's name, in a form that can be a template argument.
template <std::size_t size>
struct Symbol {
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): the type of a string literal
    constexpr Symbol(const char (&literal)[size]) { std::copy_n(literal, size, name.begin()); }
    std::array<char, size> name;
};

/// Looked up as the shim loads, because dlsym is not safe in a signal handler.
template <Symbol symbol>
inline void* next_address = dlsym(RTLD_NEXT, symbol.name.data());

template <Symbol symbol, typename Function>
Function* next(Function*) {
    // Other libraries' constructors may run before ours. Storing the result also keeps this from
    // being a tail call, which would make dlsym search after our caller, and not after us.
    void*& address = next_address<symbol>;
    if (address == nullptr) [[unlikely]]
        address = dlsym(RTLD_NEXT, symbol.name.data());
    return reinterpret_cast<Function*>(address);
}

}  // namespace softhca::shim

/// The definition of `function` that the shim's own hides: usually libc's.
#define SOFTHCA_NEXT(function) softhca::shim::next<#function>(&::function)

// NOLINTBEGIN(bugprone-macro-parentheses): the lists bring their own
/// Defines libc's `function` to run `statement`, and then call the next definition. The result type
/// and noexcept are taken from libc's declaration.
#define SOFTHCA_FORWARD_AFTER(function, parameters, arguments, statement) \
    auto function parameters noexcept(noexcept(::function arguments))     \
        ->decltype(::function arguments) {                                \
        statement;                                                        \
        return SOFTHCA_NEXT(function) arguments;                          \
    }
// NOLINTEND(bugprone-macro-parentheses)
