// What the two files of wrapped verbs share.
#pragma once

#include "verbs-provider/strict/tracker.hpp"

namespace softhca::provider::strict {

/// The driver as it was before we came between.
inline library::Driver inner;

/// Runs `action` on the shadows, at the C edge.
template <typename Action>
auto shadowed(Action action) noexcept {
    return at_edge("softhca", "--strict", [&] {
        const std::lock_guard lock(shadows().mutex);
        return action(shadows());
    });
}

void wrap_data_path(library::Ops& ops);
void wrap_extended_posting(ibv_qp* qp);
void wrap_extended_polling(ibv_cq_ex& cq);
/// Measures what an overrun CQ holds, which the program may never poll.
void drain(ibv_cq* cq);

}  // namespace softhca::provider::strict
