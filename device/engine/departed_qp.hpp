#pragma once

#include <mutex>

#include "device/engine/station.hpp"
#include "device/engine/uplink.hpp"
#include "transport/emit.hpp"

namespace softhca::device {

/// Stands in for a destroyed QP whose last acknowledgement may have been lost or found no room. It
/// acknowledges duplicates, so that the sender succeeds although the receiver has finished.
class DepartedQp final : public Station {
public:
    DepartedQp(Uplink uplink, const transport::Route& route, const transport::Packet& ack)
        : uplink_(std::move(uplink)), route_(route), ack_(ack) {
        uplink_.count_in(nullptr);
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
            return emit(sink, route_, ack_) == transport::Emitted::sent;
        });
        uplink_.end_turn();
    }

private:
    os::SpinLock lock_;
    Uplink uplink_;
    transport::Route route_;
    transport::Packet ack_;
};

}  // namespace softhca::device
