#pragma once

#include <cstdint>
#include <mutex>

#include "device/engine/outputs.hpp"
#include "os/cpu.hpp"
#include "transport/frame_sink.hpp"
#include "transport/link_backlog.hpp"
#include "transport/work.hpp"

namespace softhca::device {

/// One QP's way out. Its owner's lock guards it.
class Uplink final : public transport::LinkBacklog {
public:
    /// A QP number that no process holds, so that frames for it are lost.
    static constexpr std::uint32_t nobody = 0;

    Uplink(Outputs& outputs, std::uint32_t own_qpn) : outputs_(&outputs), own_qpn_(own_qpn) {
        forget_peer();
    }

    /// Frames go through the port of the adapter with this GUID, or if that is 0, by ring.
    void aim_at(std::uint32_t remote_qpn, std::uint64_t port_guid);
    /// The same for one run of datagrams, which may be for a group.
    void aim_at(const transport::Recipient& recipient, std::uint64_t port_guid);
    /// The QP starts afresh, and no longer waits for its former peer.
    void forget_peer();
    /// Where the frames sent are counted; null for nowhere.
    void count_in(Counters* counters) { counters_ = counters; }
    bool leads_to_port() const { return destination_.port_guid != 0; }
    /// The last QP that a frame was lost for because no ring leads there; or nobody.
    std::uint32_t unreached_qpn() const { return unreached_qpn_; }
    void forget_unreached_qpn() { unreached_qpn_ = nobody; }

    /// Threads have rings of their own to each peer, so that they do not wait for each other.
    /// This moves over to the calling thread's, if no frame could be overtaken by that.
    void follow_thread() {
        if (followed_thread_ != os::thread_identity()) change_lane();
    }

    /// Calls `write` with a sink. If that returns false, for lack of room, joins the link's line.
    template <typename Write>
    bool transmit(Write write) {
        Turn turn(*this);
        const bool is_done = write(turn);
        turn.finish(is_done);
        return is_done;
    }

    void begin_turn() {
        awaited_ = nullptr;
        has_turn_ = true;
    }
    void end_turn() { has_turn_ = false; }
    bool is_waiting() const { return awaited_ != nullptr; }
    /// For datagrams, which wait only so long. If no turn has come since the last call, those for
    /// this link are dropped until it has room again.
    void lose_patience();

    void mark_sent_frames() override;
    bool delays_answer() override;
    /// Tells a peer at the other end of a ring whether an answer for it waits for room.
    void set_answer_waiting(bool is_waiting) {
        if (is_waiting || waiting_answer_for_ != nobody) publish_waiting_answer(is_waiting);
    }

private:
    /// Holds the link, and allows a fair share of it. Without a link, frames are lost.
    class Turn final : public transport::FrameSink {
    public:
        explicit Turn(Uplink& uplink);
        std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override;
        void commit() override;
        transport::Stores stores() const override {
            return aside_ == nullptr ? outlet_->link->stores() : transport::Stores::cached;
        }
        void finish(bool is_done);

    private:
        [[gnu::noinline]] std::uint8_t* set_aside();
        [[gnu::noinline]] void commit_aside();
        [[gnu::noinline]] void join_line();

        Uplink& uplink_;
        Outlet* outlet_;
        std::unique_lock<os::SpinLock> lock_;
        std::size_t allowance_ = 0;
        bool has_sent_ = false;
        std::size_t reserved_ = 0;
        std::size_t frames_ = 0;
        std::size_t bytes_ = 0;
        const std::uint8_t* aside_ = nullptr;  ///< a frame that is for no link, or for several
    };

    [[gnu::noinline]] void change_lane();
    [[gnu::noinline]] void publish_waiting_answer(bool is_waiting);
    /// Whether a living peer has yet to read the link up to there.
    bool is_unread(std::uint64_t position);
    Outlet* outlet();
    bool is_for_group() const { return sends_datagrams_ && remote_qpn_ == transport::multicast_qp; }

    Outputs* outputs_;
    Counters* counters_ = nullptr;
    std::uint32_t own_qpn_;
    std::uint32_t remote_qpn_ = 0;
    std::uint32_t unreached_qpn_ = nobody;
    Destination destination_;
    std::uintptr_t followed_thread_ = 0;
    std::size_t slot_hint_ = 0;
    std::uint64_t sent_position_ = 0;
    std::uint64_t marked_position_ = 0;
    std::uint32_t waiting_answer_for_ = nobody;
    bool answer_waited_ = false;  ///< at the peer, when delays_answer() last looked
    bool sends_datagrams_ = false;
    Audience audience_;
    const Outlet* awaited_ = nullptr;  ///< in whose line the QP stands; only for comparing
    bool has_turn_ = false;
    bool is_impatient_ = false;
};

}  // namespace softhca::device
