#pragma once

#include "daemon/router/program_filter.hpp"
#include "daemon/router/shared_state.hpp"

namespace softhca::daemon {

/// Passes each MAD through the ProgramFilter of its program, and keeps those filters up to date
/// with the faults that `softhca fault` has set.
class MadFilter {
public:
    /// For a fault's selectors, the MADs of no program come from a QP of this `type`.
    MadFilter(const SharedState& shared, fabric::QpType type)
        : shared_(shared),
          directory_(fabric::QpDirectory::open_in(shared.folder)),
          no_program_(type) {}

    /// Frames bypass the filter until the fabric has a fault, or a program with a fault or a
    /// capture has called this.
    void enable() { is_enabled_ = true; }
    /// Reads the fabric's faults if they have changed. Returns whether the filter is enabled.
    bool refresh();
    /// See ProgramFilter::apply. Call refresh() first. `program` is null for a frame of no program.
    std::optional<fabric::FaultActions> apply(ProgramFilter* program,
                                              const fabric::Adapter& adapter, MadFrame& frame);
    /// What the program's faults and the fabric's have done to the adapter by now.
    fabric::Condition condition_of(ProgramFilter& program, const fabric::Adapter& adapter);

    /// `log` is the file of the program's TestLog. It also gets the faults that hit the frames of
    /// no program, such as the responses of the performance agent.
    void set_test_log(ProgramFilter& program, os::Descriptor log);

private:
    const SharedState& shared_;
    fabric::QpDirectory directory_;
    bool is_enabled_ = false;
    std::vector<fabric::Rule> fabric_rules_;
    std::uint64_t generation_ = 0;  ///< config_generation + 1 when the rules were read
    ProgramFilter no_program_;
};

}  // namespace softhca::daemon
