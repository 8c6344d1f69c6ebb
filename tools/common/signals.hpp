#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <initializer_list>

#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace softhca::common {

inline sigset_t signal_set(std::initializer_list<int> numbers) {
    sigset_t set;
    sigemptyset(&set);
    for (const int number : numbers) sigaddset(&set, number);
    return set;
}

/// Returns a signalfd that is readable while one of `signals` is pending. The caller blocks them.
inline os::Descriptor signal_descriptor(const sigset_t& signals) {
    return os::Descriptor(os::check(signalfd(-1, &signals, SFD_CLOEXEC), "cannot catch signals"));
}

}  // namespace softhca::common
