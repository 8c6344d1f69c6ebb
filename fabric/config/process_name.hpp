#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "fabric/config/adapter.hpp"
#include "fabric/config/test_log.hpp"

namespace softhca::fabric {

/// What a fault's `process=NAME[:N]` calls a process. Unlike a PID, it is the same in every run.
struct ProcessName {
    /// The file name by which it was started, with `_` for each character that a spec cannot hold.
    /// A child that was forked before its parent had looked for devices adds its `fork_path`.
    FixedText<60> name;
    /// It is the Nth process of that name in its test to look for devices. 0 stands for any.
    std::uint32_t number = 0;

    /// Such as "/2" in the second child of a process. The shim keeps it up to date.
    static inline std::atomic<const char*> fork_path = "";

    static ProcessName of(std::string_view file_name, std::uint32_t number = 0);
    /// This process's name, which it enters in the `log` of its test. Without a log it has no
    /// number.
    static ProcessName of_this_process(const TestLog* log);
    /// These read an entry that of_this_process() has made. The name has no number.
    static ProcessName of(const TestLog::Entry& entry);
    static std::string pid_in(const TestLog::Entry& entry);

    bool is_namesake_of(const ProcessName& other) const;
    /// Without a number, it also selects the children that such a process forks.
    bool selects(const ProcessName& process) const;
    std::string text() const;
};

}  // namespace softhca::fabric
