#pragma once

#include "device/clock.hpp"
#include "device/engine/qp_table.hpp"
#include "device/engine/slot_table.hpp"
#include "device/link/ring_link.hpp"
#include "fabric/membership.hpp"
#include "os/poller.hpp"
#include "os/spin_lock.hpp"

namespace softhca::device {

/// Where frames go: to a member of the fabric, by one of the rings that lead there, or to a port.
/// A port is either this process's own, or is reached by a ring to its owner.
struct Destination {
    static constexpr std::uint32_t relay_ring =
        -1;  ///< the ring for frames that a port has received

    fabric::MemberId member = 0;
    std::uint32_t ring = 0;  ///< which of the rings to the member; each serves some posting threads
    /// Together with a member, this names a separate ring for the port's multicast datagrams.
    std::uint64_t port_guid = 0;

    bool is_port() const { return member == 0 && port_guid != 0; }
    /// Whether the two differ at most in the posting threads that they serve.
    bool is_parallel_to(const Destination& other) const {
        return member == other.member && port_guid == other.port_guid && ring != relay_ring &&
               other.ring != relay_ring;
    }
    bool operator==(const Destination&) const = default;
};

/// The receivers of a multicast datagram.
struct MulticastTarget {
    std::uint32_t tag = 0;        ///< under which the group's processes have subscribed
    std::uint64_t port_guid = 0;  ///< of their adapter, if that has a port
    bool leaves_by_port = false;  ///< whether the network gets a copy too
};

/// The transmitting side of one link, and the QPs that wait for room on it.
class TxQueue {
public:
    TxQueue(std::size_t its_slot, const Destination& to, std::unique_ptr<Transmitter> transmitter)
        : slot(its_slot), destination(to), link(std::move(transmitter)), doorbell(*link) {
        waiting_.reserve(1024);  // so that QPs keep their turns when memory is exhausted
    }

    bool has_waiting_qps() const REQUIRES(lock) { return !waiting_.empty(); }
    void push_waiting_qp(std::uint32_t qpn) REQUIRES(lock) { waiting_.push_back(qpn); }
    std::uint32_t pop_waiting_qp() REQUIRES(lock);

    const std::size_t slot;
    const Destination destination;
    const std::unique_ptr<Transmitter> link PT_GUARDED_BY(lock);
    /// The same object, if it is a ring.
    RingWriter* const ring PT_GUARDED_BY(lock) = dynamic_cast<RingWriter*>(link.get());
    Doorbell& doorbell;  ///< the part of the link that needs no lock
    os::SpinLock lock;
    /// The link has been full for so long that datagrams are dropped instead of waiting for it.
    bool is_stalled GUARDED_BY(lock) = false;
    bool may_be_unread GUARDED_BY(lock) = false;  ///< whether it is in TxPath::maybe_unread_
    /// One end had no room for another ring, so threads that lack their own use this one.
    std::atomic<bool> serves_all_threads = false;
    FrameBuffer scratch GUARDED_BY(lock){};  ///< takes the datagrams that a stalled link drops

private:
    std::vector<std::uint32_t> waiting_ GUARDED_BY(lock);  ///< QP numbers, from index `front_` on
    std::size_t front_ GUARDED_BY(lock) = 0;
};

/// The transmitting side of the engine. It makes each ring on first use. QPs that find a link full
/// take turns as it empties, and hold up no QP that uses another link.
class TxPath {
public:
    TxPath(const Clock& clock, const fabric::Membership& membership, const QpTable& qps,
           os::Poller& poller, const fabric::StatsSegment& stats)
        : clock_(clock), membership_(membership), qps_(qps), poller_(poller), stats_(stats) {}

    const fabric::Membership& membership() const { return membership_; }
    const fabric::StatsSegment& stats() const { return stats_; }

    /// Returns null if it is unreachable. `hint` is the slot in which it was found last time. The
    /// result may be a parallel ring. It stays valid while the caller holds the object lock.
    TxQueue* queue_to(const Destination& destination, std::size_t hint) {
        TxQueue* queue = queues_.find(hint);
        return queue != nullptr && queue->destination == destination ? queue : connect(destination);
    }
    TxQueue& add(const Destination& destination, std::unique_ptr<Transmitter> link) {
        return queues_.emplace(destination, std::move(link));
    }
    void remove(TxQueue& queue) REQUIRES(the_object_lock);
    /// A pointer to a queue stays valid for as long as this count does not change.
    std::uint64_t removals() const { return removals_; }
    /// Gives frames their ICRC even on the rings that are made from now on, to measure its cost.
    void require_icrc() { requires_icrc_ = true; }
    TxQueue* find(int descriptor) const REQUIRES_SHARED(the_object_lock);
    /// Any link that already leads to that destination, or null.
    TxQueue* find_parallel(const Destination& destination) const;

    /// Sends copies of the frames, and returns how many found room.
    std::size_t send(TxQueue& queue, std::span<const transport::Bytes> frames);
    /// Sends the frames that have been committed to the link.
    void flush(TxQueue& queue) REQUIRES(queue.lock);
    /// The same for a ring that no QP waits for.
    void flush_ring(TxQueue& queue, RingWriter& ring) REQUIRES(queue.lock);
    /// A link that a datagram for the group would have to wait for, if there is one.
    [[gnu::noinline]] TxQueue* find_full_queue(const MulticastTarget& target);
    [[gnu::noinline]] void multicast(const MulticastTarget& target, transport::Bytes frame);

    /// A buffer for a frame that is to be dropped or multicast. The caller may use it while it
    /// holds `lock`, which comes after a QP's and before a TxQueue's. Clang cannot follow a lock
    /// that is handed out in this way.
    FrameBuffer& scratch(std::unique_lock<os::SpinLock>& lock) NO_THREAD_SAFETY_ANALYSIS {
        if (!lock) lock = std::unique_lock(scratch_lock_);
        return scratch_;
    }

    /// Gives turns to waiting QPs, and returns whether any had one. The caller holds no QP's lock.
    bool serve() REQUIRES_SHARED(the_object_lock) { return has_backlog() && serve_backlog(); }
    bool has_backlog() const { return !backlog_.empty(); }
    bool has_backlog(const TxQueue& queue) const { return backlog_.contains(queue.slot); }
    /// Arms the doorbells of the links with a backlog. Returns false if one of them has none.
    bool arm() REQUIRES_SHARED(the_object_lock);
    void wake_stalled_readers(transport::Time now) REQUIRES_SHARED(the_object_lock);
    /// Whether frames wait in a ring from this process to itself, which has never been read.
    bool has_unopened_own_ring() REQUIRES_SHARED(the_object_lock);
    bool has_used_port() const REQUIRES_SHARED(the_object_lock);

private:
    [[gnu::noinline]] TxQueue* connect(const Destination& destination) noexcept
        EXCLUDES(connecting_);
    void note_unread(TxQueue& queue) REQUIRES(queue.lock);
    /// Opens the existing rings to that destination to all threads. Returns one of them, or null.
    TxQueue* share_rings(const Destination& destination);
    [[gnu::noinline]] bool serve_backlog() REQUIRES_SHARED(the_object_lock);
    void for_each_queue(const MulticastTarget& target, auto visit);
    /// The QP whose turn it is, if the link has room for one.
    std::optional<std::uint32_t> next_turn(TxQueue& queue);

    const Clock& clock_;
    const fabric::Membership& membership_;
    const QpTable& qps_;
    os::Poller& poller_;
    const fabric::StatsSegment& stats_;
    std::uint64_t removals_ = 0;  ///< changes only under the exclusive object lock
    bool requires_icrc_ = false;
    std::atomic<bool> has_new_own_ring_ = false;
    SlotSet backlog_;       ///< links with waiting QPs, or with frames that have yet to leave
    SlotSet maybe_unread_;  ///< links whose reader may not have caught up
    /// A queue is added under `connecting_` and the shared object lock, or under the exclusive one.
    SlotTable<TxQueue> queues_;
    os::Mutex connecting_;
    os::SpinLock scratch_lock_;
    FrameBuffer scratch_ GUARDED_BY(scratch_lock_){};
};

}  // namespace softhca::device
