#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstddef>

namespace softhca::shim {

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
    void* address = next_address<symbol>;
    // Other libraries' constructors may run before ours.
    return reinterpret_cast<Function*>(address ? address : dlsym(RTLD_NEXT, symbol.name.data()));
}

}  // namespace softhca::shim

/// The definition of `function` that the shim's own hides: usually libc's.
#define SOFTHCA_NEXT(function) softhca::shim::next<#function>(&::function)
