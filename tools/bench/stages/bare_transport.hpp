#pragma once

#include <bit>

#include "fabric/config/limits.hpp"
#include "tools/bench/stages/breakdown.hpp"
#include "tools/bench/stages/fixture.hpp"
#include "transport/factory/make_endpoint.hpp"

namespace softhca::bench::stages {

/// Two RC endpoints with no device around them. A message has as many packets as it would have on a
/// link, but each holds only a few bytes, so that only the per-packet work remains.
class BareTransport final : transport::Host, transport::FrameSink {
public:
    /// The responder's ACKs are delivered after `messages_per_ack` messages, or when the window is
    /// full.
    BareTransport(Fixture& fixture, std::uint32_t messages_per_ack)
        : fixture_(fixture),
          messages_per_ack_(messages_per_ack),
          attributes_{.route = fixture.route(),
                      .mtu = token_size,
                      .window = fabric::limits::window_on_rings} {
        // Clear the slots, because send() sets only some fields of a request.
        for (std::uint32_t slot = 0; slot < std::bit_ceil(messages_per_ack); ++slot) {
            sends_[slot] = {};
        }
        for (transport::Endpoint* end : {requester_.get(), responder_.get()}) {
            end->start_receiving({});
            end->start_sending({});
        }
    }

    void send(std::uint32_t size) {
        length_ = std::min(size, packets_in(size) * token_size);
        transport::SendEntry& entry = sends_.draft();
        entry.signaled = true;
        sends_.post_draft(entry, std::array{fixture_.range(fixture_.source(), length_)});
        for (has_arrived_ = false; !has_arrived_;) {
            if (!pass(*requester_, *responder_)) pass(*responder_, *requester_);
        }
        if (sends_.end() - sends_.oldest() == messages_per_ack_) pass(*responder_, *requester_);
    }

private:
    static constexpr std::uint32_t token_size = 16;
    static constexpr std::size_t burst = 16;

    /// Moves one burst of frames, and returns whether there was any.
    bool pass(transport::Endpoint& from, transport::Endpoint& to) {
        count_ = 0;
        from.transmit(*this);
        for (const transport::Bytes bytes : std::span(written_).first(count_)) {
            common::require(parse_frame(bytes, frame_) == transport::ParseResult::valid,
                            "parse a frame");
            to.receive(frame_);
        }
        return count_ > 0;
    }

    std::uint8_t* reserve(std::size_t size, transport::Traffic /*traffic*/) override {
        if (count_ == burst) return nullptr;
        written_[count_] = {buffers_[count_].data(), size};
        return buffers_[count_].data();
    }
    void commit() override { ++count_; }

    transport::Memory& memory() override { return fixture_.keyed; }
    bool claim_receive(transport::Receive& receive) override {
        receive.sge_count = 1;
        receive.storage[0] = fixture_.range(fixture_.target(), length_);
        return true;
    }
    std::uint32_t free_receives() const override { return 0; }
    void complete(const transport::Completion& completion) override {
        has_arrived_ |= completion.is_receive();
    }
    void fail(const transport::Failure& /*failure*/) override {
        common::require(false, "send through the bare transport");
    }

    Fixture& fixture_;
    std::uint32_t messages_per_ack_;
    transport::Attributes attributes_;
    transport::SendQueue sends_{messages_per_ack_, 1, 0};
    transport::SendQueue no_sends_{1, 1, 0};
    std::unique_ptr<transport::Endpoint> requester_ =
        transport::make_endpoint(attributes_, sends_, *this);
    std::unique_ptr<transport::Endpoint> responder_ =
        transport::make_endpoint(attributes_, no_sends_, *this);
    std::uint32_t length_ = 0;
    bool has_arrived_ = false;
    std::size_t count_ = 0;
    std::array<std::array<std::uint8_t, transport::max_frame_overhead + token_size>, burst>
        buffers_{};
    std::array<transport::Bytes, burst> written_;
    transport::Frame frame_;
};

}  // namespace softhca::bench::stages
