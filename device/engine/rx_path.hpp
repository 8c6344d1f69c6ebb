#pragma once

#include "device/engine/multicast_table.hpp"
#include "device/engine/owned_port.hpp"

namespace softhca::device {

/// The receiving side of one link, and the burst of frames that is being delivered from it.
struct RxQueue {
    static constexpr std::size_t burst_size = 32;

    RxQueue(std::size_t its_slot, std::unique_ptr<Receiver> receiver, OwnedPort* from,
            const OwnedPort* to)
        : slot(its_slot), link(std::move(receiver)), ingress(from), egress(to) {}

    /// Returns false if the other end has gone.
    bool read_doorbell();
    Receiver::Frames peek() const { return ring != nullptr ? ring->peek() : link->peek(); }

    const std::size_t slot;
    const std::unique_ptr<Receiver> link;
    OwnedPort* const ingress;       ///< the port, if the link is one
    const OwnedPort* const egress;  ///< the port that the frames leave by, if they are relayed out
    /// The link again, if it is a ring whose frames are for this process.
    RingReader* const ring = egress == nullptr ? dynamic_cast<RingReader*>(link.get()) : nullptr;
    /// A ring is new until its first doorbell message, which carries its memory, has been read.
    std::atomic<bool> is_new = ingress == nullptr;
    std::atomic<bool> was_used = true;  ///< since the last call of RxPath::unwatch_idle()
    os::SpinLock lock;                  ///< held by the thread that receives from the link
    bool skips_next_poll GUARDED_BY(lock) = false;
    std::array<transport::Bytes, burst_size> bytes GUARDED_BY(lock);
    std::array<transport::Frame, burst_size> frames GUARDED_BY(lock);
};

/// The receiving side of the engine: it polls the links, checks the frames and hands them to QPs.
/// Only watched links are polled. A link that is not watched has its doorbell armed or ringing.
class RxPath {
public:
    enum class Received { nothing, frames, message };

    RxPath(const fabric::Membership& membership, const QpTable& qps, const MulticastTable& groups,
           TxPath& tx, const fabric::StatsSegment& stats)
        : membership_(membership), qps_(qps), groups_(groups), tx_(tx), stats_(stats) {}

    void add_ring(std::unique_ptr<Receiver> link, const OwnedPort* egress)
        REQUIRES(the_object_lock);
    void add_port(std::unique_ptr<Receiver> link, OwnedPort& port) REQUIRES(the_object_lock);
    /// Delivers the link's last frames first.
    void remove(RxQueue& queue) REQUIRES(the_object_lock);
    RxQueue* find(int descriptor) const REQUIRES_SHARED(the_object_lock);
    std::vector<int> descriptors_of_new_rings() const REQUIRES_SHARED(the_object_lock);
    bool has_port() const REQUIRES_SHARED(the_object_lock) { return has_port_; }
    /// Whether a port is in poll mode, and has a QP connected through it. It costs a system call.
    bool has_port_to_poll() const REQUIRES_SHARED(the_object_lock);

    /// Delivers a burst from each watched link that no other thread is receiving from.
    Received poll() REQUIRES_SHARED(the_object_lock);
    /// Delivers all frames that have arrived, and waits for links that other threads hold. Given a
    /// port, it moves only the frames that leave by that port, as far as the port has room.
    void drain(const OwnedPort* egress = nullptr) REQUIRES_SHARED(the_object_lock);
    bool has_frames() const REQUIRES_SHARED(the_object_lock);

    void watch(const RxQueue& queue) { watched_.insert(queue.slot); }
    /// Stops polling the links that have been silent since the last call.
    void unwatch_idle() REQUIRES_SHARED(the_object_lock);
    /// Arms the doorbells of the watched links. Returns false if one of them has none.
    bool arm() REQUIRES_SHARED(the_object_lock);
    void disarm() REQUIRES_SHARED(the_object_lock);

private:
    void drain_queue(RxQueue& queue) REQUIRES_SHARED(the_object_lock);
    Received deliver_burst(RxQueue& queue) REQUIRES(queue.lock) REQUIRES_SHARED(the_object_lock);
    [[gnu::noinline, gnu::flatten]] Received deliver_from_ring(RxQueue& queue) REQUIRES(queue.lock)
        REQUIRES_SHARED(the_object_lock);
    [[gnu::noinline, gnu::flatten]] Received deliver_for_port(RxQueue& queue) REQUIRES(queue.lock)
        REQUIRES_SHARED(the_object_lock);
    /// Returns whether the frame is valid, and counts it if it is not.
    bool check(const RxQueue& queue, transport::Bytes bytes, transport::Frame& frame,
               transport::IcrcRule rule) REQUIRES_SHARED(the_object_lock);
    [[gnu::cold, gnu::noinline]] void count_invalid(const RxQueue& queue,
                                                    const transport::Frame& frame,
                                                    transport::ParseResult result)
        REQUIRES_SHARED(the_object_lock);
    std::size_t dispatch(const RxQueue& queue, std::span<const transport::Frame> frames)
        REQUIRES(queue.lock) REQUIRES_SHARED(the_object_lock);
    std::size_t dispatch_run(const RxQueue& queue, std::span<const transport::Frame> frames)
        REQUIRES(queue.lock) REQUIRES_SHARED(the_object_lock);
    /// For frames that no QP of this process has. Returns how many were strays.
    [[gnu::noinline]] std::size_t pass_on(const RxQueue& queue,
                                          std::span<const transport::Frame> frames)
        REQUIRES(queue.lock) REQUIRES_SHARED(the_object_lock);
    [[gnu::cold, gnu::noinline]] void count_drops(const RxQueue& queue, PacketHandler* qp,
                                                  fabric::Counter why, std::size_t frames = 1,
                                                  const transport::Frame* first = nullptr);

    const fabric::Membership& membership_;
    const QpTable& qps_;
    const MulticastTable& groups_;
    TxPath& tx_;
    const fabric::StatsSegment& stats_;
    bool has_port_ GUARDED_BY(the_object_lock) = false;
    SlotSet watched_;
    SlotTable<RxQueue> queues_ GUARDED_BY(the_object_lock);
};

}  // namespace softhca::device
