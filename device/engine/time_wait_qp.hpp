#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "device/engine/packet_handler.hpp"
#include "device/engine/qp_tx.hpp"
#include "transport/frame_sink.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {

/// Stands in for a destroyed QP whose last acknowledgement may have been lost or found no room. It
/// acknowledges duplicates, so that the sender succeeds although the receiver has finished.
class DepartedQp final : public Station {
public:
    /// Is shown each frame that is sent, for the counters and the capture.
    using Observer = std::function<void(transport::Bytes)>;

    DepartedQp(Uplink uplink, const transport::Route& route, const transport::Packet& ack,
               Observer observer)
        : uplink_(std::move(uplink)),
          route_(route),
          ack_(ack),
          frame_(frame_size(route, ack, 0)),
          observer_(std::move(observer)) {
        uplink_.count_in(nullptr);
        transport::FrameWriter(frame_.data(), route, ack, 0).finish();
    }

    std::size_t receive(std::span<const transport::Frame> frames) override {
        const auto duplicates = std::ranges::count_if(frames, [&](const transport::Frame& frame) {
            using namespace transport;
            return route_.is_reverse_of(frame.network) && frame.packet.service == ack_.service &&
                   (opcodes::sends | opcodes::writes).contains(frame.packet.opcode) &&
                   classify(frame.packet.psn, ack_.psn + 1) == Arrival::duplicate;
        });
        if (duplicates > 0) take_turn();
        return frames.size() - duplicates;
    }

    void take_turn() override {
        const std::lock_guard lock(lock_);
        uplink_.begin_turn();
        uplink_.transmit([&](transport::FrameSink& sink) {
            if (!copy_to(sink, frame_, transport::Traffic::acknowledgement)) return false;
            observer_(frame_);
            return true;
        });
        uplink_.end_turn();
    }

private:
    os::SpinLock lock_;
    Uplink uplink_;
    transport::Route route_;
    transport::Packet ack_;
    std::vector<std::uint8_t> frame_;
    Observer observer_;
};

}  // namespace softhca::device
