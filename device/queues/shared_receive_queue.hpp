#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>

#include "device/memory/domains.hpp"
#include "device/memory/xrc_domain.hpp"
#include "device/queues/completion_queue.hpp"
#include "device/queues/posted_receives.hpp"

namespace softhca::device {

/// An SRQ: receives that several QPs take from. Its lock comes after the lock of a QP.
class SharedReceiveQueue : public UseCounted {
public:
    /// An XRC SRQ is named by its senders, and has a CQ of its own.
    struct Xrc {
        XrcDomainHandle* domain = nullptr;
        CompletionQueue* cq = nullptr;
    };

    /// Events name `handle`.
    SharedReceiveQueue(ProtectionDomain& domain, const ibv_srq_attr& wanted, const Xrc& xrc,
                       const void* handle);
    SharedReceiveQueue(const SharedReceiveQueue&) = delete;

    const ProtectionDomain& domain() const { return *domain_; }
    /// Null unless it is for XRC.
    CompletionQueue* cq() const { return cq_.get(); }
    std::uint32_t number() const { return number_ ? number_->value() : 0; }

    int post(ibv_recv_wr* list, ibv_recv_wr** bad);
    void modify(const ibv_srq_attr& changes, int mask);
    ibv_srq_attr query();
    /// Ends its events. Returns how many the application has been given.
    std::uint32_t close();

    /// Takes the next receive for a QP. Returns false if there is none.
    bool claim(transport::Receive& receive) REQUIRES_SHARED(the_object_lock);

private:
    Use<ProtectionDomain> domain_;
    Use<XrcDomainHandle> xrc_;
    Use<CompletionQueue> cq_;
    std::string label_;
    os::SpinLock lock_;
    ibv_srq_attr attributes_ GUARDED_BY(lock_);
    PostedReceives receives_ GUARDED_BY(lock_);
    EventSource events_ GUARDED_BY(lock_);
    std::optional<XrcSrqNumber> number_;  ///< last, since messages can arrive while it exists
};

}  // namespace softhca::device
