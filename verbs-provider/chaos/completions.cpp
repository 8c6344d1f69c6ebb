// The freedoms of polling and arming a CQ.
#include <cstring>

#include "os/sleep.hpp"
#include "verbs-provider/chaos/chaos.hpp"

namespace softhca::provider::chaos {
namespace {

using namespace std::chrono_literals;
using fabric::Freedom;

fabric::ChaosChoices& choices_for(const ibv_cq* cq) {
    return OpenDevice::of(cq->context).impl.process_state().chaos().choices();
}

// Polling

/// ibv_poll_cq(3): of a failed completion, only wr_id, status, qp_num and vendor_err are valid.
void poison_if_failed(ibv_wc& completion, fabric::ChaosChoices& choices) {
    if (completion.status == IBV_WC_SUCCESS) return;
    const fabric::Use use = choices.use(Freedom::poison);
    if (use == fabric::Use::none) return;
    const ibv_wc valid = completion;
    // Neither byte makes a valid opcode, and they differ in IBV_WC_RECV and in every flag.
    const bool seems_receive = use == fabric::Use::worst
                                   ? (valid.opcode & IBV_WC_RECV) == 0
                                   : choices.number(Freedom::poison, 0, 1) != 0;
    std::memset(&completion, seems_receive ? 0xa5 : 0x5a, sizeof completion);
    completion.wr_id = valid.wr_id;
    completion.status = valid.status;
    completion.qp_num = valid.qp_num;
    completion.vendor_err = valid.vendor_err;
}

// A poll never finds nothing in a CQ that holds something, or no program could tell when to sleep.
int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) {
    fabric::ChaosChoices& choices = choices_for(cq);
    Cq& queue = Cq::of(cq);
    const auto available = std::min<std::uint32_t>(std::max(count, 0), queue.impl.size());
    if (available > 1 && choices.takes(Freedom::short_polls, 0.75))
        count = static_cast<int>(choices.number(Freedom::short_polls, 1, available - 1));
    const int taken = inner.ops.poll_cq(cq, count, completions);
    queue.was_found_empty = taken == 0;
    for (int i = 0; i < taken; ++i) poison_if_failed(completions[i], choices);
    return taken;
}

// These are the same for all CQs, but several threads may create CQs at once.
std::atomic<decltype(ibv_cq_ex::start_poll)> inner_start_poll;
std::atomic<decltype(ibv_cq_ex::next_poll)> inner_next_poll;

template <auto& step, typename... Options>
int poll_one(ibv_cq_ex* cq, Options... options) {
    const int error = step.load()(cq, options...);
    Cq& queue = Cq::of(ibv_cq_ex_to_cq(cq));
    queue.was_found_empty = error == ENOENT;
    if (error == 0) poison_if_failed(queue.current, choices_for(queue.ibv()));
    return error;
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
    ibv_cq_ex* cq = inner.ops.create_cq_ex(context, wanted);
    if (cq == nullptr) return nullptr;
    inner_start_poll = std::exchange(cq->start_poll, poll_one<inner_start_poll, ibv_poll_cq_attr*>);
    inner_next_poll = std::exchange(cq->next_poll, poll_one<inner_next_poll>);
    return cq;
}

// Arming

/// Widens the gap between an empty poll and the arming, until a completion lands in it.
void await_completion(Cq& queue, transport::Duration timeout) {
    device::ProcessState& process_state = OpenDevice::of(queue.cq.context).impl.process_state();
    device::SharedObjectLock lock(process_state.object_lock());
    if (device::Engine* engine = process_state.running_engine()) engine->progress().expect_sleep();
    lock.unlock();
    os::poll_until([&] { return queue.impl.size() > 0; }, 50us, timeout);
}

// ibv_req_notify_cq(3) promises an event only for a completion that is added after the call.
void race_arming(Cq& queue, fabric::ChaosChoices& choices) {
    constexpr Freedom freedom = Freedom::arming_race;
    if (!choices.chaos().allows(freedom)) return;
    if (queue.was_found_empty.exchange(false)) {
        const bool is_worst = choices.use(freedom) == fabric::Use::worst;
        await_completion(queue, is_worst ? 25ms : choices.time(freedom, 20us, 2ms));
    }
    if (queue.impl.size() == 0) return;
    choices.chaos().note_use(freedom);
    queue.impl.suppress_events_of_unpolled();
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
    if (cq->channel == nullptr) return inner.ops.req_notify_cq(cq, solicited_only);
    fabric::ChaosChoices& choices = choices_for(cq);
    Cq& queue = Cq::of(cq);
    at_c_boundary(cq->context->device->name, "--chaos", [&] { race_arming(queue, choices); });
    if (const int error = inner.ops.req_notify_cq(cq, solicited_only)) return error;
    // ibv_get_cq_event(3) warns that an event need not have a completion.
    return at_c_boundary(cq->context->device->name, "--chaos", [&] {
        if (queue.impl.size() == 0 && choices.takes(Freedom::spurious_events, 0.25))
            queue.impl.raise_event_if_armed();
    });
}

}  // namespace

void wrap_completion_verbs(library::Ops& ops) {
    ops.create_cq_ex = create_cq_ex;
    ops.poll_cq = poll_cq;
    ops.req_notify_cq = req_notify_cq;
}

}  // namespace softhca::provider::chaos
