#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "device/engine/outputs.hpp"
#include "transport/frame_sink.hpp"

namespace softhca::device {

/// One QP's way out. Its owner's lock guards it.
class Uplink {
public:
    Uplink(Outputs& outputs, std::uint32_t own_qpn) : outputs_(&outputs), own_qpn_(own_qpn) {}

    /// Frames go through the port of the adapter with this GUID, or if that is 0, by ring.
    void aim_at(std::uint32_t remote_qpn, std::uint64_t port_guid);
    bool leads_to_port() const { return destination_.port_guid != 0; }

    /// Threads have rings of their own to each peer, so that they do not wait for each other.
    /// This moves over to the calling thread's, if no frame could be overtaken by that.
    void follow_thread();

    /// Calls `write` with a sink. If that returns false, for lack of room, joins the link's line.
    template <typename Write>
    void transmit(Write write) {
        Turn turn(*this);
        turn.finish(write(turn));
    }

    void begin_turn() { place_ = Place::at_the_front; }
    void end_turn() {
        if (place_ == Place::at_the_front) place_ = Place::outside;
    }

    /// Whether frames wait for the link, or lie on it unread by a living peer.
    bool is_held_up();

private:
    enum class Place { outside, in_line, at_the_front };

    /// Holds the link, and allows a fair share of it. Without a link, frames are lost.
    class Turn final : public transport::FrameSink {
    public:
        explicit Turn(Uplink& uplink);
        std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override;
        void commit() override;
        void finish(bool is_done);

    private:
        Uplink& uplink_;
        Outlet* outlet_;
        std::unique_lock<os::SpinLock> lock_;
        std::ptrdiff_t allowance_ = 0;
        std::vector<std::uint8_t> nowhere_;
    };

    Outlet* outlet();

    Outputs* outputs_;
    std::uint32_t own_qpn_;
    std::uint32_t remote_qpn_ = 0;
    Destination destination_;
    std::size_t slot_hint_ = 0;
    std::uint64_t sent_position_ = 0;
    Place place_ = Place::outside;
};

}  // namespace softhca::device
