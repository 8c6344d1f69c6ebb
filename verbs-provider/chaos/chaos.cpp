#include "verbs-provider/chaos/chaos.hpp"

#include <cstdlib>

#include "os/log.hpp"

namespace softhca::provider::chaos {
namespace {

/// Runs a verb that takes memory away from the adapter. The accesses that QPs have deferred were
/// allowed when they arrived, so they are made first.
auto after_deferred_accesses(ibv_context* context, auto verb) {
    const device::ChaosMemory::Suspension suspension;
    at_c_boundary(context->device->name, "--chaos", [&] {
        device::ProcessState& process_state = OpenDevice::of(context).impl.process_state();
        const device::ExclusiveObjectLock lock(process_state.object_lock());
        if (device::Engine* engine = process_state.running_engine()) engine->finish_accesses();
    });
    return verb();
}

void explain_failure(int status, void* argument) {
    const auto& chaos = *static_cast<const fabric::Chaos*>(argument);
    if (status == EXIT_SUCCESS || !chaos.used().any()) return;
    at_c_boundary("softhca", "--chaos",
                  [&] { os::warn(fabric::explain_chaos(chaos.used(), chaos.seed())); });
}

}  // namespace

void interpose(library::Driver& driver, fabric::Chaos& chaos) {
    inner = driver;
    wrap_completion_verbs(driver.ops);
    driver.close = [](ibv_context* context) {
        after_deferred_accesses(context, [&] { inner.close(context); });
    };
    driver.ops.dereg_mr = [](ibv_mr* mr) {
        return after_deferred_accesses(mr->context, [&] { return inner.ops.dereg_mr(mr); });
    };
    driver.ops.rereg_mr = [](ibv_mr* mr, auto... changes) {
        return after_deferred_accesses(mr->context,
                                       [&] { return inner.ops.rereg_mr(mr, changes...); });
    };
    // `softhca test` does the same for all of its processes.
    if (!chaos.is_part_of_test()) on_exit(explain_failure, &chaos);
}

}  // namespace softhca::provider::chaos
