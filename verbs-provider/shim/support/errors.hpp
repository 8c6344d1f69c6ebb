#pragma once

#include <cerrno>
#include <type_traits>

#include "os/no_cancellation.hpp"

// The manners of code that runs inside someone else's libc call.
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

class KeepErrno {
public:
    KeepErrno() = default;
    KeepErrno(const KeepErrno&) = delete;
    ~KeepErrno() { errno = saved_; }

private:
    int saved_ = errno;
};

/// The shim has no exceptions, so a cancelled thread would run none of its destructors.
using os::NoCancellation;

}  // namespace softhca::shim
