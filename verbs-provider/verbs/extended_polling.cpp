#include "verbs-provider/verbs/extended_polling.hpp"

#include "os/wall_clock.hpp"
#include "verbs-provider/verbs/objects.hpp"

namespace softhca::provider {
namespace {

Cq& queue_of(ibv_cq_ex* cq) {
    return Cq::of(ibv_cq_ex_to_cq(cq));
}

void end_poll(ibv_cq_ex* cq) RELEASE(queue_of(cq).polling) {
    queue_of(cq).polling.unlock();
}

template <auto field, typename Result>
void provide(Result (*&reader)(ibv_cq_ex*)) {
    reader = [](ibv_cq_ex* cq) -> Result { return queue_of(cq).current.*field; };
}

std::uint64_t read_timestamp(ibv_cq_ex* cq) {
    return queue_of(cq).current_time.time_since_epoch().count();
}

std::uint64_t read_wall_clock(ibv_cq_ex* cq) {
    return os::wall_clock_at(queue_of(cq).current_time).count();
}

}  // namespace

int next_poll(ibv_cq_ex* cq) try {
    const os::SignalDeferral deferral;
    Cq& queue = queue_of(cq);
    queue.impl.check_poll();
    if (!queue.impl.poll_one(queue.current, queue.current_time)) return ENOENT;
    cq->wr_id = queue.current.wr_id;
    cq->status = queue.current.status;
    return 0;
} catch (const std::exception&) {
    return report_failure(cq->context->device->name, "ibv_next_poll");
}

// Not analysed, since it returns to the program with the lock held if it succeeds.
int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* options) NO_THREAD_SAFETY_ANALYSIS {
    if (options != nullptr && options->comp_mask != 0) return EINVAL;
    queue_of(cq).polling.lock();
    const int error = next_poll(cq);
    if (error != 0) end_poll(cq);
    return error;
}

void enable_extended_polling(ibv_cq_ex& cq) {
    cq.start_poll = start_poll;
    cq.next_poll = next_poll;
    cq.end_poll = end_poll;
    provide<&ibv_wc::opcode>(cq.read_opcode);
    provide<&ibv_wc::vendor_err>(cq.read_vendor_err);
    provide<&ibv_wc::byte_len>(cq.read_byte_len);
    provide<&ibv_wc::qp_num>(cq.read_qp_num);
    provide<&ibv_wc::src_qp>(cq.read_src_qp);
    provide<&ibv_wc::wc_flags>(cq.read_wc_flags);
    provide<&ibv_wc::slid>(cq.read_slid);
    provide<&ibv_wc::sl>(cq.read_sl);
    provide<&ibv_wc::dlid_path_bits>(cq.read_dlid_path_bits);
    cq.read_imm_data = [](ibv_cq_ex* polled) { return queue_of(polled).current.imm_data; };
    cq.read_completion_ts = read_timestamp;
    cq.read_completion_wallclock_ns = read_wall_clock;
}

}  // namespace softhca::provider
