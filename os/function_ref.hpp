#pragma once

namespace softhca::os {

template <typename Signature>
class FunctionRef;

/// Refers to a callable that outlives it. Unlike std::function, it never allocates.
template <typename Result, typename... Arguments>
class FunctionRef<Result(Arguments...)> {
public:
    template <typename Callable>
    FunctionRef(const Callable& callable)
        : callable_(&callable), call_([](const void* erased, Arguments... arguments) -> Result {
              return (*static_cast<const Callable*>(erased))(arguments...);
          }) {}

    Result operator()(Arguments... arguments) const { return call_(callable_, arguments...); }

private:
    const void* callable_;
    Result (*call_)(const void*, Arguments...);
};

}  // namespace softhca::os
