#pragma once

#include <set>
#include <string>

#include "fabric/config/wait.hpp"
#include "tools/common/process.hpp"

// What a process waits for, as far as the system calls of its threads tell.
namespace softhca::cli {

fabric::Wait wait_of_main_thread(const common::ProcessInfo& process);

struct MutexWait {
    std::string thread;
    std::uint64_t address = 0;

    friend auto operator<=>(const MutexWait&, const MutexWait&) = default;
};

/// The threads that are blocked in pthread_mutex_lock.
std::set<MutexWait> mutex_waits_of(const common::ProcessInfo& process);

}  // namespace softhca::cli
