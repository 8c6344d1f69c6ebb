#pragma once

#include <dlfcn.h>
#include <sys/syscall.h>

#include "os/machine_word.hpp"

namespace softhca::os {

inline const auto libc_syscall = reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_NEXT, "syscall"));

/// Makes a system call that no memory hook sees: neither the shim's, nor a sanitizer's, nor those
/// that UCX, libfabric and Open MPI patch into libc. It is no cancellation point.
template <typename... Arguments>
long direct_syscall(long number, Arguments... arguments) {
    return libc_syscall(number, to_word(arguments)...);
}

}  // namespace softhca::os
