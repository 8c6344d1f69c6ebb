#pragma once

#include <set>
#include <string>
#include <vector>

#include "fabric/config/fault.hpp"
#include "fabric/config/test_log.hpp"

namespace softhca::cli {

/// Which faults were set during a test, and which of them struck.
class FaultTally {
public:
    void add(const device::TestLog::Entry& entry);

    /// Names each fault that never struck. Returns false if one could not have, which is a failure
    /// if the test has otherwise `passed`.
    bool report(bool passed) const;

private:
    /// Empty if what the fault selects has existed.
    std::string why_impossible(const device::Fault& fault) const;

    std::vector<device::Fault> set_;  ///< in order
    std::set<std::string> struck_;
    std::set<std::string> devices_;
    std::set<transport::IpAddress> adapters_;
    std::set<transport::IpAddress> peers_;  ///< with the adapters
};

}  // namespace softhca::cli
