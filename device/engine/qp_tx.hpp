#pragma once

#include "device/engine/tx_path.hpp"
#include "os/cpu.hpp"
#include "transport/frame_sink.hpp"
#include "transport/link_backlog.hpp"
#include "transport/work.hpp"

namespace softhca::device {

/// The transmitting side of one QP: it finds the link to the peer, and waits its turn when that is
/// full. The QP's lock guards it, and its callers hold the object lock.
class QpTx final : public transport::LinkBacklog {
public:
    /// A QP number that no process holds, so that frames for it are lost.
    static constexpr std::uint32_t no_qp = 0;

    QpTx(TxPath& tx, std::uint32_t own_qpn) : tx_(&tx), own_qpn_(own_qpn) { reset(); }

    /// Frames leave through the port of the adapter with this GUID. If that is 0, they use a ring.
    void set_destination(std::uint32_t remote_qpn, std::uint64_t port_guid);
    /// The same for the next datagrams, which may be for a multicast group.
    void set_destination(const transport::UdDestination& destination, std::uint64_t port_guid);
    /// Forgets all that concerns the former peer, as when the QP enters RESET.
    void reset();
    /// Where the frames sent are counted; null for nowhere.
    void set_counters(fabric::Counters* counters) { counters_ = counters; }
    bool uses_port() const { return destination_.port_guid != 0; }
    /// The last QP for which a frame was dropped because no ring leads to it, or `no_qp`.
    std::uint32_t unreached_qpn() const { return unreached_qpn_; }
    void forget_unreached_qpn() { unreached_qpn_ = no_qp; }

    /// Threads have rings of their own to each peer, so that they do not wait for each other.
    /// This switches to the calling thread's ring, unless frames could overtake each other.
    void use_thread_ring() {
        if (ring_thread_ != os::thread_identity()) change_ring();
    }

    /// Calls `write` with a sink. If that returns false, for lack of room, the QP waits its turn.
    /// It is not analysed, since `write` may require locks that only the caller knows.
    template <typename Write>
    bool transmit(Write write) NO_THREAD_SAFETY_ANALYSIS {
        // The short path: the sink is the ring itself, since no other QP waits for it.
        if (TxQueue* link_queue = known_ring()) [[likely]] {
            const os::LockGuard lock(link_queue->lock);
            if (!link_queue->has_waiting_qps()) [[likely]] {
                RingWriter& ring = *link_queue->ring;
                const RingWriter::Burst burst(ring, bytes_per_turn);
                const bool is_done = write(ring);
                note_sent(burst.committed(), ring.position());
                if (is_done) [[likely]] {
                    tx_->flush_ring(*link_queue, ring);
                } else {
                    wait_for_turn(*link_queue);
                }
                return is_done;
            }
        }
        return transmit_any(write);
    }

    void begin_turn() {
        waiting_on_ = nullptr;
        has_turn_ = true;
    }
    void end_turn() { has_turn_ = false; }
    bool is_waiting() const { return waiting_on_ != nullptr; }
    /// Limits how long datagrams wait. If the QP has had no turn since the last call, datagrams for
    /// its link are dropped until that has room again.
    void limit_datagram_wait();

    void mark_sent_frames() override;
    bool delays_answer() override;
    /// Tells a peer at the other end of a ring whether a response to it waits for room.
    void set_response_blocked(bool is_blocked) {
        if (is_blocked || blocked_response_qpn_ != no_qp) publish_blocked_response(is_blocked);
    }

private:
    static constexpr std::size_t bytes_per_turn = 80 * 1024;

    /// Holds the link's lock while the QP writes up to one turn's bytes. Without a link, its frames
    /// are dropped.
    class TxBurst final : public transport::FrameSink {
    public:
        explicit TxBurst(QpTx& qp);
        std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override;
        void commit() override;
        transport::Stores stores() const override {
            return scratch_ == nullptr ? locked_queue().link->stores() : transport::Stores::cached;
        }
        void finish(bool is_done);

    private:
        /// Tells the analysis that `lock_` holds the queue's lock from construction on.
        TxQueue& locked_queue() const ASSERT_CAPABILITY(locked_queue().lock) { return *queue_; }
        [[gnu::noinline]] std::uint8_t* reserve_scratch();
        [[gnu::noinline]] void drop_or_multicast();

        QpTx& qp_;
        TxQueue* queue_;
        std::unique_lock<os::SpinLock> lock_;
        std::size_t budget_ = 0;
        std::size_t reserved_ = 0;
        Volume sent_;
        const std::uint8_t* scratch_ = nullptr;  ///< set if the frame is to be dropped or multicast
    };

    template <typename Write>
    [[gnu::noinline]] bool transmit_any(Write write) NO_THREAD_SAFETY_ANALYSIS {
        TxBurst burst(*this);
        const bool is_done = write(burst);
        burst.finish(is_done);
        return is_done;
    }
    /// `position` is the link's.
    void note_sent(Volume sent, std::uint64_t position);
    /// Also flushes the link.
    [[gnu::noinline]] void wait_for_turn(TxQueue& link_queue) REQUIRES(link_queue.lock);
    /// The ring that a connected QP has last used, unless that may have been removed. The peer's
    /// number passes to another process only after its owner has hung up, which removes the ring.
    TxQueue* known_ring() const {
        return known_removals_ == tx_->removals() ? known_ring_ : nullptr;
    }

    [[gnu::noinline]] void change_ring();
    [[gnu::noinline]] void publish_blocked_response(bool is_blocked);
    /// Whether the peer is alive, and has not yet read the link up to that position.
    bool is_unread(std::uint64_t position);
    /// The link to the destination, or null. For a group, it is a link that has no room, if any.
    TxQueue* queue();
    bool is_multicast() const { return sends_datagrams_ && remote_qpn_ == transport::multicast_qp; }

    TxPath* tx_;
    fabric::Counters* counters_ = nullptr;
    std::uint32_t own_qpn_;
    std::uint32_t remote_qpn_ = 0;
    std::uint32_t unreached_qpn_ = no_qp;
    Destination destination_;
    std::uintptr_t ring_thread_ = 0;  ///< the thread whose ring is in use
    std::size_t slot_hint_ = 0;
    TxQueue* known_ring_ = nullptr;
    std::uint64_t known_removals_ = 0;  ///< TxPath::removals() when that was found
    std::uint64_t sent_position_ = 0;
    std::uint64_t marked_position_ = 0;
    std::uint32_t blocked_response_qpn_ = no_qp;
    bool was_response_blocked_ = false;  ///< at the peer, at the last delays_answer()
    bool sends_datagrams_ = false;
    MulticastTarget multicast_target_;
    const TxQueue* waiting_on_ = nullptr;  ///< only compared, since it may have been freed
    bool has_turn_ = false;
    bool has_waited_a_tick_ = false;
};

}  // namespace softhca::device
