#pragma once

#include <csignal>
#include <initializer_list>

namespace softhca::cli {

inline sigset_t signal_set(std::initializer_list<int> numbers) {
    sigset_t set;
    sigemptyset(&set);
    for (const int number : numbers) sigaddset(&set, number);
    return set;
}

}  // namespace softhca::cli
