#pragma once

#include "os/thread_safety.hpp"

namespace softhca::os {

template <typename Signature>
class FunctionRef;

/// Refers to a callable that outlives it. Unlike std::function, it never allocates.
template <typename Result, typename... Arguments>
class FunctionRef<Result(Arguments...)> {
public:
    template <typename Callable>
    FunctionRef(const Callable& callable) : callable_(&callable), call_(invoke<Callable>) {}

    Result operator()(Arguments... arguments) const { return call_(callable_, arguments...); }

private:
    // Not analysed, since the erased type cannot say which locks the callable requires.
    template <typename Callable>
    static Result invoke(const void* erased, Arguments... arguments) NO_THREAD_SAFETY_ANALYSIS {
        return (*static_cast<const Callable*>(erased))(arguments...);
    }

    const void* callable_;
    Result (*call_)(const void*, Arguments...);
};

}  // namespace softhca::os
