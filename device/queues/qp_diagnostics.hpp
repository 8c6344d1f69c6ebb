#pragma once

#include <string>

#include "device/queues/qp_state_machine.hpp"
#include "transport/host.hpp"

namespace softhca::device {

/// Counts what goes wrong with a QP, and tells the user the cause and the cure. The QP's lock
/// guards it.
class QpDiagnostics {
public:
    explicit QpDiagnostics(const QpStateMachine& qp) : qp_(qp) {}

    /// Call this once the QP has its number.
    void bind(const fabric::Membership& fabric);

    /// How messages name the QP.
    const std::string& label() const { return label_; }
    /// Why the QP last went into error, with what is known of its peer's part.
    const fabric::FailureReason& last_failure() const { return last_failure_; }

    void note(transport::Incident incident) const;
    void count(const transport::Failure& failure, bool is_responder) const;
    /// `why` is what the QP itself knows, and `wr_id` is that of the completion that reports the
    /// failure, unless an event does.
    void explain(const transport::Failure& failure, bool is_responder, fabric::FailureReason why,
                 std::uint64_t wr_id) REQUIRES_SHARED(the_object_lock);
    /// For an error that does not come from the transport, such as a CQ overrun.
    void explain(std::string_view cause);
    /// What to add when an XRC request names an SRQ that this process lacks. Empty unless another
    /// process has that number.
    std::string explain_missing_srq(std::uint32_t number) const;
    /// A frame was lost since no process has the QP `peer`. UD and UC get no error that could
    /// explain this, so for them it is said here, once.
    [[gnu::cold, gnu::noinline]] void note_unreachable(std::uint32_t peer);

private:
    /// Why a peer in this fabric has sent a NAK. `guess` is the transport's.
    fabric::FailureReason explain_nak(const std::string& guess) const;

    const QpStateMachine& qp_;
    /// This dangles in a forked child, where the QP has no traffic.
    const fabric::Membership* fabric_ = nullptr;
    std::string label_;
    fabric::FailureReason last_failure_;
    bool has_reported_unreachable_ = false;
};

/// Finds out why a requester's retries have run out, from the port, the subnet and what the peer
/// has published. Returns the cause and the cure, as far as they are known.
std::string explain_retries(const QpStateMachine& qp, const fabric::Membership& fabric,
                            const transport::Failure& failure) REQUIRES_SHARED(the_object_lock);
/// An addition to the cause of exhausted RNR retries, if an rnr fault has hit the peer.
std::string explain_rnr_faults(const fabric::QpRecord& own, const fabric::Membership& fabric);

}  // namespace softhca::device
