#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "device/context/context.hpp"
#include "fabric/faults/fault_injector.hpp"
#include "transport/factory/make_endpoint.hpp"

namespace softhca::device {

/// Stands between a QP's transport and the link, while there are faults or a capture. It sees each
/// frame whole, and keeps those that are to be late. The QP's lock guards it.
///
/// A bottleneck without a queue stands for the adapter's own port. The time that a frame spends
/// there counts towards no ACK time-out.
class Tap final : transport::FrameSink, public transport::LinkBacklog {
public:
    using Buffer = std::vector<std::uint8_t>;

    Tap(Context& context, Engine& engine, QpRecord& record, QpType type,
        transport::LinkBacklog& link_backlog);

    void set_first_psns(transport::Psn sent, transport::Psn received);
    /// Throws if the call is to fail.
    void check_call(std::string_view verb);
    const Subject& subject() const { return judge_.subject(); }

    /// As Endpoint::transmit, but true also if it is a bottleneck that has no room.
    bool transmit(transport::Endpoint& endpoint, transport::FrameSink& link);

    /// When a sender that a bottleneck holds back may go on; or never, if there is none.
    transport::Time next_room() const { return is_holding_back_ ? resume_at_ : transport::never; }
    bool loses_every_ack() const;

    void mark_sent_frames() override;
    bool delays_answer() override;
    bool has_answer_in_port() const { return is_in_port(answers_leave_port_); }
    /// When the last answer will leave the port; or never, if that time has passed.
    transport::Time next_answer_leaving() const;

    struct Admission {
        unsigned copies = 0;  ///< to hand to the transport now
        bool finds_no_receive = false;
    };
    Admission admit(const transport::Frame& frame);

    /// The first of the frames kept, if its time has come. It stays until drop_due().
    const Buffer* due(Direction direction, transport::Time now) const;
    void drop_due(Direction direction) { line(direction).erase(line(direction).begin()); }
    transport::Time next_due(Direction direction) const;
    /// The QP starts afresh, perhaps with another peer.
    void forget_frames() {
        lines_ = {};
        is_holding_back_ = is_backlogged_ = false;
        frames_leave_port_ = answers_leave_port_ = transport::at_once;
        last_sender_.reset();
    }

    /// A qp-error or cq-overrun that a frame has set off. Until it is taken, all frames are lost.
    struct Blow {
        Fault fault;
        Direction direction;
    };
    std::optional<Blow> take_blow() { return std::exchange(blow_, std::nullopt); }

private:
    using Line = std::multimap<transport::Time, Buffer>;

    /// A link holds no more than this for one QP, each way.
    static constexpr std::size_t most_frames_kept = 16384;

    /// How far a sender may be ahead of its bottleneck, and how far it may fall behind without the
    /// link losing time. The latter covers another process's turn on the core.
    static constexpr transport::Duration head_start = std::chrono::microseconds(100);
    static constexpr transport::Duration most_made_up = std::chrono::milliseconds(10);

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override;
    void commit() override;

    /// Whether frames that are to leave the port at `leaving` are still there. They may be after
    /// that time too, if the process has been kept from running.
    bool is_in_port(transport::Time leaving) const;

    /// Applies the faults to `frame_`. Returns how many copies of it go on now.
    unsigned pass(Direction direction, const transport::Frame& frame, const Fate& fate,
                  transport::Time now);
    void set_off(const Rule& rule, Direction direction);
    Outage outage_for(Direction direction, const transport::Frame& frame) const;
    void publish(Outage outage);
    /// Returns false if the frame need not wait.
    bool keep(Direction direction, const Fate& fate, transport::Time now, unsigned copies);
    bool was_captured_by_sender(const transport::Frame& frame);
    Line& line(Direction direction) { return lines_[static_cast<std::size_t>(direction)]; }
    const Line& line(Direction direction) const {
        return lines_[static_cast<std::size_t>(direction)];
    }

    Context& context_;
    Engine& engine_;
    QpRecord& record_;
    const RuleBook& faults_;
    Capture* capture_;
    FrameJudge judge_;
    transport::LinkBacklog& link_backlog_;

    transport::FrameSink* link_ = nullptr;
    transport::Traffic traffic_{};
    transport::Time resume_at_;
    transport::Time frames_leave_port_;   ///< all that were sent so far
    transport::Time answers_leave_port_;  ///< the responses and acknowledgements among them
    std::optional<transport::Time> marked_frames_leave_port_;  ///< until they are seen to have left
    transport::Time marked_frames_reach_link_ = transport::never;  ///< if some are still kept
    bool is_holding_back_ = false;
    bool is_backlogged_ = false;  ///< the sender was held back, and has had more to send ever since
    Buffer frame_;
    std::array<Line, 2> lines_;
    std::array<transport::Time, 2> ends_of_delay_{};  ///< later frames leave no sooner
    std::optional<Blow> blow_;
    std::optional<std::pair<std::uint32_t, bool>> last_sender_;  ///< and whether it captures
};

}  // namespace softhca::device
