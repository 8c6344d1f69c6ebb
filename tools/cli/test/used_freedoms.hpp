#pragma once

#include <map>

#include "fabric/faults/chaos.hpp"
#include "os/log.hpp"

namespace softhca::cli {

/// The freedoms that --chaos has used in a test's processes.
class UsedFreedoms {
public:
    void add(const fabric::UsedFreedom& use) {
        bits_by_seed_[use.seed] |= fabric::Freedoms::bit_of(use.freedom);
    }

    /// For a test that has failed.
    void explain() const {
        for (const auto& [seed, bits] : bits_by_seed_)
            os::warn(explain_chaos(fabric::Freedoms(bits), seed));
    }

private:
    /// The steps of a script may each have a seed of their own.
    std::map<std::uint64_t, std::uint64_t> bits_by_seed_;
};

}  // namespace softhca::cli
