#include "daemon/router/mad_filter.hpp"

#include "fabric/faults/fault_list.hpp"
#include "os/log.hpp"

namespace softhca::daemon {

bool MadFilter::refresh() {
    const std::uint64_t generation = directory_.contents().config_generation + 1;
    try {
        if (std::exchange(generation_, generation) != generation)
            fabric_rules_ = fabric::read_fault_list(shared_.folder);
    } catch (const os::Error& error) {
        os::warn(error.what());
    }
    is_enabled_ |= !fabric_rules_.empty();
    return is_enabled_;
}

std::optional<fabric::FaultActions> MadFilter::apply(ProgramFilter* program,
                                                     const fabric::Adapter& adapter,
                                                     MadFrame& frame) {
    if (program == nullptr) program = &no_program_;
    program->set_fabric_rules(fabric_rules_, generation_);
    auto actions = program->apply(adapter, frame, shared_.loop.now());
    if (!actions || actions->is_hit())
        shared_.counters.count(adapter, fabric::Counter::injected_faults);
    return actions;
}

fabric::Condition MadFilter::condition_of(ProgramFilter& program, const fabric::Adapter& adapter) {
    if (!refresh()) return {};
    program.set_fabric_rules(fabric_rules_, generation_);
    return program.condition_of(adapter, shared_.loop.now());
}

void MadFilter::set_test_log(ProgramFilter& program, os::Descriptor log) {
    const auto test_log = std::make_shared<const fabric::TestLog>(std::move(log));
    program.set_test_log(test_log);
    no_program_.set_test_log(test_log);
}

}  // namespace softhca::daemon
