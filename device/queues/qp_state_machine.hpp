#pragma once

#include <infiniband/verbs.h>

#include <cassert>
#include <optional>

#include "device/port/delayed_ack.hpp"
#include "device/queues/path.hpp"
#include "transport/attributes.hpp"
#include "transport/design/design.hpp"

namespace softhca::device {

/// A QP's state and attributes. It checks and applies ibv_modify_qp, keeps the transport's
/// attributes and the QP's published record in step with that, and raises the QP's asynchronous
/// events. The QP's lock guards it.
class QpStateMachine {
public:
    /// Events name `handle`.
    QpStateMachine(Context& context, ibv_qp_type type, const ibv_qp_cap& capacity,
                   const void* handle);

    /// Gives the QP its number, and the record in which other processes see it.
    void bind(std::uint32_t qpn, fabric::QpRecord& record);
    /// In a forked child, where the QP is in ERR and has no record.
    void abandon();

    Context& context() const { return context_; }
    fabric::QpRecord& record() const {
        assert(record_ != nullptr);
        return *record_;
    }
    void count(fabric::Counter counter) const { add(record().counters, counter); }
    void prefetch() const { __builtin_prefetch(record_); }

    /// QueuePair::prefetch_self() stops here, so the data path's fields come before the state.
    const ibv_qp_state& state() const { return verbs_attributes_.qp_state; }
    bool has_failed() const { return state() >= IBV_QPS_SQE; }
    bool is_datagram() const { return attributes_.service == transport::Service::ud; }
    bool is_uc() const { return attributes_.service == transport::Service::uc; }
    /// Whether a connected QP has had a packet from its peer since the last RESET.
    bool is_established() const { return is_established_; }
    const transport::Attributes& attributes() const { return attributes_; }
    /// The attributes as ibv_modify_qp has set them.
    const ibv_qp_attr& verbs_attributes() const { return verbs_attributes_; }
    /// Empty for UD, and until a connected QP enters RTR.
    const std::optional<transport::NetworkHeader>& path() const { return path_; }

    /// Changes nothing if it throws.
    void modify(const ibv_qp_attr& changes, int mask, QpTx& tx) REQUIRES_SHARED(the_object_lock);
    /// Updates what a subnet manager can change under the QP, and sets the destination of `tx`.
    void update_path(QpTx& tx) REQUIRES_SHARED(the_object_lock);
    /// Enters SQE or ERR, as the adapter does by itself.
    void set_state(ibv_qp_state state) {
        verbs_attributes_.qp_state = record().state = state;
        prediction_ = {};
        if (state == IBV_QPS_ERR) polling_request_.reset();
    }

    /// Whether the frame is for this QP in its present state. The first one that is establishes the
    /// connection.
    bool accept(const transport::Frame& frame) REQUIRES_SHARED(the_object_lock);

    EventSource& events() { return events_; }
    /// Raises IBV_EVENT_SQ_DRAINED or IBV_EVENT_QP_LAST_WQE_REACHED if it is due, at most once for
    /// each entry into SQD or ERR.
    void raise_drain_events(bool is_sq_drained, bool has_srq);

private:
    /// Header prediction: what decided that the last frame was for this QP. A frame with the same
    /// needs no further check. Only an established connection over IPv4 has a prediction.
    struct Prediction {
        std::size_t network_size = 0;
        std::uint64_t addresses = 0;
        std::uint16_t pkey = 0;
    };

    [[gnu::noinline]] bool accept_any(const transport::Frame& frame)
        REQUIRES_SHARED(the_object_lock);
    void update_ack_delay_ban(const QpTx& tx);
    bool has_congestion_control() const {
        return attributes_.design != nullptr && attributes_.design->congestion != nullptr;
    }
    /// Has a DPDK port polled for as long as this QP can receive through it.
    void update_polling_request(const QpTx& tx) REQUIRES_SHARED(the_object_lock);

    Context& context_;
    fabric::QpRecord* record_ = nullptr;
    Prediction prediction_;
    transport::Attributes attributes_;
    const ibv_qp_type type_;
    bool is_established_ = false;
    bool has_reached_last_wqe_ = false;
    ibv_qp_attr verbs_attributes_;
    std::optional<transport::NetworkHeader> path_;
    EventSource events_;
    PollingRequest::Share polling_request_;
    std::optional<AckDelayBan> ack_delay_ban_;
};

inline bool QpStateMachine::accept(const transport::Frame& frame) {
    const bool is_predicted = frame.network.size() == prediction_.network_size &&
                              frame.ipv4_addresses() == prediction_.addresses &&
                              frame.packet.pkey == prediction_.pkey &&
                              frame.packet.service == attributes_.service;
    if (is_predicted) [[likely]]
        return true;
    return accept_any(frame);
}

}  // namespace softhca::device
