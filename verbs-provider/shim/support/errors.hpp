#pragma once

#include <cerrno>
#include <type_traits>

#include "os/no_cancellation.hpp"

// The interposed calls report errors as libc does, and otherwise leave errno alone.
namespace softhca::shim {

/// Sets errno and returns what a libc call of this type returns on failure.
template <typename Result = int>
Result fail(int error) {
    errno = error;
    if constexpr (std::is_pointer_v<Result>) {
        return nullptr;
    } else {
        return -1;
    }
}

/// For a result that is minus the errno on failure, as the kernel's are.
template <typename Result>
Result fail_if_negative(Result result) {
    return result < 0 ? fail(static_cast<int>(-result)) : result;
}

/// Restores errno at the end of its scope.
class KeepErrno {
public:
    KeepErrno() = default;
    KeepErrno(const KeepErrno&) = delete;
    ~KeepErrno() { errno = saved_; }

private:
    int saved_ = errno;
};

/// The shim is built without exceptions, so cancellation would skip its destructors. Code that
/// needs them to run disables cancellation.
using os::NoCancellation;

}  // namespace softhca::shim
