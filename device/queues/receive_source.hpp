#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "device/queues/shared_receive_queue.hpp"
#include "transport/host.hpp"

namespace softhca::device {

/// Where a QP's receives come from and complete to: its own queue, an SRQ, or whichever SRQ of its
/// XRC domain a packet names. The QP's lock guards it.
class ReceiveSource {
public:
    /// Receives come from `own`, unless there is an SRQ or an XRC domain. An XRC send QP has no
    /// receives.
    ReceiveSource(PostedReceives own, CompletionQueue* cq, SharedReceiveQueue* srq,
                  XrcDomainHandle* xrc)
        : own_(std::move(own)), cq_(cq), srq_(srq), xrc_(xrc) {}

    /// Null if receives cannot be posted to the QP itself.
    PostedReceives* own() { return cq_ && !srq_ ? &own_ : nullptr; }
    bool is_shared() const { return srq_ || xrc_; }
    std::uint32_t free_receives() const {
        return is_shared() ? transport::Host::uncounted : own_.size();
    }

    /// Selects the XRC SRQ with this number. Returns null if the domain has no such SRQ.
    const SharedReceiveQueue* select(std::uint32_t number) REQUIRES_SHARED(the_object_lock) {
        return xrc_srq(selected_ = number);
    }
    /// The number last selected, if the domain has no such SRQ in this process.
    std::optional<std::uint32_t> missing_srq() const REQUIRES_SHARED(the_object_lock) {
        return xrc_ && xrc_srq(selected_) == nullptr ? std::optional(selected_) : std::nullopt;
    }

    bool claim(transport::Receive& receive) REQUIRES_SHARED(the_object_lock) {
        return is_shared() ? claim_shared(receive) : own_.claim(receive);
    }

    void prefetch_next() const { own_.prefetch_next(); }

    /// The number of the XRC SRQ that gave the latest receive, or 0.
    std::uint32_t claimed_from() const { return claimed_from_; }
    /// The CQ for a receive that came from this XRC SRQ, or from none. Null if that SRQ has been
    /// destroyed.
    CompletionQueue* cq_for(std::uint32_t srq_number) const REQUIRES_SHARED(the_object_lock) {
        const SharedReceiveQueue* srq = xrc_srq(srq_number);
        return srq != nullptr ? srq->cq() : cq_.get();
    }

private:
    [[gnu::noinline]] bool claim_shared(transport::Receive& receive)
        REQUIRES_SHARED(the_object_lock) {
        SharedReceiveQueue* srq = srq_ ? srq_.get() : xrc_srq(selected_);
        if (srq == nullptr || !srq->claim(receive)) return false;
        claimed_from_ = srq->number();
        return true;
    }

    /// Looked up each time, since nothing keeps it from being destroyed.
    SharedReceiveQueue* xrc_srq(std::uint32_t number) const REQUIRES_SHARED(the_object_lock) {
        return xrc_ ? xrc_->domain->find(number) : nullptr;
    }

    PostedReceives own_;
    Use<CompletionQueue> cq_;
    Use<SharedReceiveQueue> srq_;
    Use<XrcDomainHandle> xrc_;
    std::uint32_t selected_ = 0;
    std::uint32_t claimed_from_ = 0;
};

}  // namespace softhca::device
