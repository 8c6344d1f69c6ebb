#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <new>
#include <optional>

#include "device/context/process_state.hpp"

namespace softhca::provider {

/// For as long as it lives, tells those who ask that a destroy waits for acknowledgements.
class BlockedDestroy {
public:
    /// The library counts in `acknowledged`.
    template <typename Public>
    BlockedDestroy(device::ProcessState& process_state, const Public& object,
                   const std::uint32_t& acknowledged, std::uint32_t delivered) {
        if (delivered == 0) return;
        const auto add_facts = [call = destroy_call_of(object), &acknowledged, delivered,
                                generation = device::fork_generation()](device::Facts& facts) {
            if (generation != device::fork_generation()) return;  // the thread is the parent's
            const std::uint32_t missing =
                delivered - __atomic_load_n(&acknowledged, __ATOMIC_RELAXED);
            if (static_cast<std::int32_t>(missing) <= 0) return;
            facts.add(fabric::Wait::Kind::event_unacknowledged,
                      os::text(call, " waits for ", os::counted(missing, "event"),
                               " read but not acknowledged"));
        };
        try {
            entry_.emplace(process_state.fact_sources(), add_facts);
        } catch (const std::bad_alloc&) {
            // The destroy must succeed even so.
        }
    }

private:
    static const char* destroy_call_of(const ibv_cq& /*cq*/) { return "ibv_destroy_cq"; }
    static const char* destroy_call_of(const ibv_qp& /*qp*/) { return "ibv_destroy_qp"; }
    static const char* destroy_call_of(const ibv_srq& /*srq*/) { return "ibv_destroy_srq"; }

    std::optional<device::FactSources::Entry> entry_;
};

}  // namespace softhca::provider
