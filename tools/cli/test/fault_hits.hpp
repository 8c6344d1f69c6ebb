#pragma once

#include <set>
#include <string>
#include <vector>

#include "fabric/config/fault.hpp"
#include "fabric/config/test_log.hpp"

namespace softhca::cli {

/// Tracks which faults were set during a test, and which of them hit anything.
class FaultHits {
public:
    void add(const fabric::TestLog::Entry& entry);

    /// Prints each fault that never hit. Returns false if one selects a process, an adapter or a
    /// peer that never existed. That is printed as a failure if the test has otherwise `passed`.
    bool report(bool passed) const;

private:
    /// Returns why the fault could not hit, or "" if everything that it selects has existed.
    std::string why_impossible(const fabric::Fault& fault) const;

    std::vector<fabric::Fault> set_;  ///< in the order in which they were set
    std::set<std::string> hit_;
    std::vector<fabric::ProcessName> processes_;
    std::set<std::string> devices_;
    std::set<transport::IpAddress> adapters_;
    std::set<transport::IpAddress> peers_;  ///< includes the adapters
};

}  // namespace softhca::cli
