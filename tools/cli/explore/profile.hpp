#pragma once

#include <span>
#include <string>
#include <vector>

#include "fabric/faults/recorder.hpp"

namespace softhca::cli::explore {

/// What a healthy run of the test has done, as the fault `record` logged it.
struct Profile {
    struct Process {
        fabric::ProcessName name;
        /// The key that selects it in a fault spec, with a comma in front. It is as short as the
        /// other processes allow, and so empty if there are none.
        std::string key;
        /// The last record of each activity, in the order in which they began.
        std::vector<fabric::ActivityRecord> activities;

        std::vector<fabric::ActivityRecord> activities_of(fabric::Activity::Kind kind) const;
        bool calls(std::string_view verb) const;
    };

    explicit Profile(std::span<const fabric::TestLog::Entry> log);

    std::vector<Process> processes;
    transport::Duration longest_retry_time{};
    bool uses_connection_manager = false;
};

}  // namespace softhca::cli::explore
