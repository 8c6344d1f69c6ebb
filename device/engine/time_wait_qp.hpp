#pragma once

#include "device/engine/qp_tx.hpp"

namespace softhca::device {

/// Keeps the number of a destroyed QP whose last acknowledgement may have been lost, or found no
/// room. As in TCP's TIME-WAIT state, it acknowledges duplicates, so that the sender succeeds
/// although the receiver has finished.
class TimeWaitQp final : public PacketHandler {
public:
    /// Is called with each frame that is sent, for the counters and the capture.
    using Observer = std::function<void(transport::Bytes)>;

    TimeWaitQp(QpTx tx, const transport::Route& route, const transport::Packet& ack,
               Observer observer)
        : tx_(std::move(tx)),
          route_(route),
          ack_(ack),
          frame_(frame_size(route, ack, 0)),
          observer_(std::move(observer)) {
        tx_.set_counters(nullptr);
        transport::FrameWriter(frame_.data(), route, ack, 0).finish();
    }

    std::size_t receive(std::span<const transport::Frame> frames) override
        REQUIRES_SHARED(the_object_lock) {
        const auto duplicates = std::ranges::count_if(frames, [&](const transport::Frame& frame) {
            using namespace transport;
            return route_.is_reverse_of(frame.network) && frame.packet.service == ack_.service &&
                   (opcodes::sends | opcodes::writes).contains(frame.packet.opcode) &&
                   classify(frame.packet.psn, ack_.psn + 1) == Arrival::duplicate;
        });
        if (duplicates > 0) take_turn();
        return frames.size() - duplicates;
    }

    void take_turn() override REQUIRES_SHARED(the_object_lock) {
        const os::LockGuard lock(lock_);
        tx_.begin_turn();
        tx_.transmit([&](transport::FrameSink& sink) {
            if (!copy_to(sink, frame_, transport::Traffic::acknowledgement)) return false;
            observer_(frame_);
            return true;
        });
        tx_.end_turn();
    }

private:
    os::SpinLock lock_;
    QpTx tx_ GUARDED_BY(lock_);
    transport::Route route_;
    transport::Packet ack_;
    std::vector<std::uint8_t> frame_;
    Observer observer_;
};

}  // namespace softhca::device
