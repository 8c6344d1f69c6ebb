#include "device/queues/shared_receive_queue.hpp"

#include <mutex>
#include <shared_mutex>

#include "fabric/config/limits.hpp"
#include "os/race_detector.hpp"

namespace softhca::device {
namespace {

ibv_srq_attr checked_settings(const Context& context, const ibv_srq_attr& shape) {
    context.require("max_wr", shape.max_wr, 1, Limit::max_srq_wr);
    context.require("max_sge", shape.max_sge, 0, Limit::max_sge);
    return {shape.max_wr, std::max(shape.max_sge, 1U), 0};  // the limit is armed by modifying only
}

}  // namespace

SharedReceiveQueue::SharedReceiveQueue(ProtectionDomain& domain, const ibv_srq_attr& shape,
                                       const Xrc& xrc, const void* handle)
    : domain_(&domain),
      xrc_(xrc.domain),
      cq_(xrc.cq),
      label_(domain.context().name() + ": an SRQ"),
      settings_(checked_settings(domain.context(), shape)),
      receives_(settings_.max_wr, settings_.max_sge, domain.queue_memory()),
      events_(&domain.context().async_events(), handle) {
    if (xrc_) number_.emplace(domain.context(), *xrc_->domain, *this);
}

int SharedReceiveQueue::post(ibv_recv_wr* list, ibv_recv_wr** bad) {
    domain_->context().check_fast_call("ibv_post_srq_recv");
    const std::shared_lock tables(domain_->context().tables());
    const std::lock_guard lock(lock_);
    const int error = receives_.post_list(list, bad, label_);
    os::race_detector::note_request();
    return error;
}

bool SharedReceiveQueue::claim(transport::Receive& receive) {
    const std::lock_guard lock(lock_);
    if (!receives_.claim(receive)) return false;
    if (receives_.size() < settings_.srq_limit) {
        settings_.srq_limit = 0;
        events_.raise(IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return true;
}

void SharedReceiveQueue::modify(const ibv_srq_attr& changes, int mask) {
    if ((mask & ~IBV_SRQ_LIMIT) != 0) throw os::Error(EINVAL, "only an SRQ's limit can be changed");
    if (mask == 0) return;
    const std::shared_lock tables(domain_->context().tables());
    const std::lock_guard lock(lock_);
    limits::require("srq_limit", changes.srq_limit, 0, settings_.max_wr);
    os::race_detector::note_request();
    settings_.srq_limit = changes.srq_limit;
}

ibv_srq_attr SharedReceiveQueue::query() {
    const std::shared_lock tables(domain_->context().tables());
    const std::lock_guard lock(lock_);
    return settings_;
}

std::uint32_t SharedReceiveQueue::close() {
    const std::shared_lock tables(domain_->context().tables());
    const std::lock_guard lock(lock_);
    return events_.close();
}

}  // namespace softhca::device
