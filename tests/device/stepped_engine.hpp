#pragma once

#include <vector>

#include "device/engine/engine.hpp"
#include "device/link/ring_link.hpp"
#include "os/unix_socket.hpp"
#include "tests/transport/wire/frames.hpp"

namespace softhca::device {

/// Does the progress thread's job for an engine with a manual clock. Like the thread, it steps the
/// engine only when something has woken it or its deadline has come.
class Stepper {
public:
    Stepper(Engine& engine, transport::Time& now) : engine_(engine), now_(now) {}

    /// Does all that is due, while no time passes.
    void run() {
        for (;;) {
            const bool was_woken = engine_.wait(transport::at_once);
            if (!was_woken && now_ < deadline_) return;
            deadline_ = engine_.step(was_woken);
        }
    }

    void run_for(transport::Duration length) {
        const transport::Time end = now_ + length;
        for (run(); deadline_ <= end; run()) now_ = deadline_;
        now_ = end;
    }

    transport::Time deadline() const { return deadline_; }

private:
    Engine& engine_;
    transport::Time& now_;
    transport::Time deadline_ = transport::at_once;
};

/// Another process of the fabric, whose rings the test writes and reads by hand.
class Peer {
public:
    Peer(const fabric::Settings& settings, const fabric::DeviceView& view, const Engine& engine)
        : membership_(settings, view),
          qpn_(membership_.lease_block()),
          out_(create_ring(membership_.connect_to(engine.membership().id()))) {}

    std::uint32_t qpn() const { return qpn_; }
    Transmitter& ring() { return *out_; }

    void send(const transport::Buffer& frame) {
        copy_to(*out_, frame);
        out_->flush();
    }

    /// Takes all the frames that the engine has sent so far.
    std::vector<transport::Buffer> receive() {
        std::vector<transport::Buffer> frames;
        if (!in_) {
            os::Descriptor socket = os::accept_from(membership_.listener());
            if (!socket) return frames;
            in_ = accept_ring(std::move(socket));
            in_->consume();
        }
        for (transport::Bytes frame; in_->receive({&frame, 1}) == 1; in_->release())
            frames.emplace_back(frame.begin(), frame.end());
        return frames;
    }

    /// The same, parsed.
    std::vector<transport::Packet> receive_packets() {
        std::vector<transport::Packet> packets;
        for (const transport::Buffer& bytes : receive()) {
            transport::Frame frame;
            if (parse_frame(bytes, frame, transport::IcrcRule::optional) !=
                transport::ParseResult::valid)
                throw std::runtime_error("the engine has sent an invalid frame");
            packets.push_back(frame.packet);
        }
        return packets;
    }

private:
    fabric::Membership membership_;
    std::uint32_t qpn_;
    std::unique_ptr<Transmitter> out_;
    std::unique_ptr<Receiver> in_;
};

}  // namespace softhca::device
