#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "device/queues/qp_transport.hpp"
#include "fabric/faults/delay_line.hpp"

namespace softhca::device {

/// Stands between a QP's transport and its link while the process has faults or a capture. It
/// applies the faults to the QP's frames and calls, records the frames, and holds the delayed ones.
/// The QP's lock guards it.
///
/// A rate fault without a queue stands for the adapter's own port. It makes the sender wait, and
/// the time that a frame spends in the port does not count towards the ACK time-out.
class FrameInterceptor final : transport::FrameSink, public transport::LinkBacklog {
public:
    FrameInterceptor(Engine& engine, QpTransport& qp, QpTx& tx);

    /// Follows an ibv_modify_qp with this mask.
    void note_modify(int mask);
    /// Throws if a fault fails this call.
    [[gnu::cold, gnu::noinline]] void check_call(std::string_view verb)
        REQUIRES_SHARED(the_object_lock);
    /// Injects a one-shot fault that is due by its time, if it selects this QP.
    void inject_if_selected(const fabric::Rule& rule) REQUIRES_SHARED(the_object_lock);

    /// As QpTransport::deliver.
    [[gnu::cold, gnu::noinline]] std::size_t deliver(std::span<const transport::Frame> frames)
        REQUIRES_SHARED(the_object_lock);
    /// As Endpoint::transmit, but also true if it is the port that has no room.
    [[gnu::cold, gnu::noinline]] bool transmit(transport::FrameSink& link)
        REQUIRES_SHARED(the_object_lock);
    /// Delivers and sends the delayed frames that are due.
    [[gnu::cold, gnu::noinline]] void release_due_frames() REQUIRES_SHARED(the_object_lock);
    /// Sends the delayed frames at once, as far as the link has room, before the QP is destroyed.
    void release_sent_frames() REQUIRES_SHARED(the_object_lock);
    /// When the QP is to make progress again.
    [[gnu::cold, gnu::noinline]] transport::Time next_tick() const;

    bool holds_frames() const { return !incoming_.empty() || !outgoing_.empty(); }
    /// Whether the sender waits for room in the port.
    bool is_throttling() const { return is_throttling_; }
    /// Whether a response or an acknowledgement waits for room, or has yet to leave the port.
    bool has_answer_waiting() const {
        return qp_.endpoint().has_answer_to_send() || is_in_port(answers_leave_port_);
    }
    bool drops_every_ack() const REQUIRES_SHARED(the_object_lock);

    // transport::LinkBacklog
    void mark_sent_frames() override REQUIRES_SHARED(the_object_lock);
    bool delays_answer() override REQUIRES_SHARED(the_object_lock);

private:
    using Buffer = std::vector<std::uint8_t>;
    using DelayLine = fabric::DelayLine<Buffer, 16384>;

    /// How far a sender may run ahead of the port.
    static constexpr transport::Duration max_lead = std::chrono::microseconds(100);
    /// How far it may fall behind and still catch up. This covers another process's time slice.
    static constexpr transport::Duration max_lag = std::chrono::milliseconds(10);

    // transport::FrameSink
    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override;
    void commit() override REQUIRES_SHARED(the_object_lock);

    /// Whether frames that are to leave the port at `departure` are still in it. They can be even
    /// after that time, if the process has been kept from running.
    bool is_in_port(transport::Time departure) const;
    void send_due_frames(transport::Time now) REQUIRES_SHARED(the_object_lock);
    /// Counts, captures and delays `frame_`, to which the injector has done `actions`. Returns how
    /// many copies of it go on now.
    unsigned admit(fabric::Direction direction, const transport::Frame& frame,
                   const fabric::FaultActions& actions) REQUIRES_SHARED(the_object_lock);
    /// For a one-shot or lasting fault that has fired at a frame.
    void trigger(const fabric::Rule& rule, fabric::Direction direction)
        REQUIRES_SHARED(the_object_lock);
    void inject_triggered() REQUIRES_SHARED(the_object_lock);
    /// Carries out a fault that affects QPs.
    void inject(const fabric::Fault& fault, fabric::Direction direction)
        REQUIRES_SHARED(the_object_lock);
    fabric::Outage outage_for(fabric::Direction direction, const transport::Frame& frame) const
        REQUIRES_SHARED(the_object_lock);
    bool was_captured_by_sender(const transport::Frame& frame);

    Engine& engine_;
    QpTransport& qp_;
    QpTx& tx_;
    Context& context_ = qp_.machine().context();
    fabric::QpRecord& record_ = qp_.machine().record();
    const fabric::FaultRules& faults_ = context_.process_state().faults();
    fabric::Capture* capture_ = context_.process_state().capture();
    fabric::FaultInjector injector_;
    DelayLine incoming_;
    DelayLine outgoing_;
    /// A qp-error or cq-overrun that waits for the transport to return. Meanwhile all frames are
    /// lost.
    std::optional<std::pair<fabric::Fault, fabric::Direction>> triggered_;
    bool is_losing_requests_ = false;  ///< from a request-timeout until the QP is reset
    /// The QP that sent the last frame, and whether it captures to our file.
    std::optional<std::pair<std::uint32_t, bool>> last_sender_;

    // The frame in hand
    Buffer frame_;
    transport::FrameSink* link_ = nullptr;
    transport::Traffic traffic_{};

    // The port
    transport::Time resume_at_;           ///< when the sender may send data again
    transport::Time frames_leave_port_;   ///< all that were sent so far
    transport::Time answers_leave_port_;  ///< the responses and acknowledgements among them
    std::optional<transport::Time> marked_frames_leave_port_;  ///< until they are seen to have left
    transport::Time marked_frames_reach_link_ = transport::never;  ///< if some are still delayed
    bool is_throttling_ = false;
    bool is_backlogged_ = false;  ///< the sender was throttled, and has had more to send ever since
};

}  // namespace softhca::device
