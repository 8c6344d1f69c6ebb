#pragma once

#include "transport/endpoint.hpp"
#include "transport/rc/requester.hpp"
#include "transport/rc/responder.hpp"

namespace softhca::transport {

/// One end of a reliable connection, RC or XRC: a requester and a responder, which share only the
/// link.
class ReliableEndpoint : public Endpoint {
public:
    void start_receiving(Psn expected) override { responder_.start(expected); }
    void start_sending(Psn first) override { requester_.start(first); }
    void pause_sending(bool is_paused) override { requester_.pause(is_paused); }
    bool is_drained() const override { return requester_.is_drained(); }
    Psn expected_psn() const override { return responder_.expected_psn(); }
    Psn next_psn() const override { return requester_.next_psn(); }
    SendStatus send_status() const override { return requester_.status(); }

    void extend_timeout_for(LinkBacklog& link) override { requester_.extend_timeout_for(link); }
    bool has_answer_to_send() const override { return responder_.wants_to_transmit(); }

    void flush() override {
        requester_.flush();
        responder_.flush();
    }

    void flush_sends() override { requester_.flush(); }

    std::optional<Packet> last_acknowledgement() const override {
        return responder_.last_acknowledgement();
    }

protected:
    ReliableEndpoint(const Attributes& attributes, SendQueue& queue, Host& host)
        : requester_(attributes, queue, host), responder_(attributes, host) {}

    /// Responses go first, but a peer that reads without pause must not starve our requests. So
    /// once responses have filled the sink, requests get the next room that it has.
    bool send_responses(FrameSink& sink) {
        if (requests_go_first_) [[unlikely]]
            return send_requests_first(sink);
        if (responder_.transmit(sink)) return true;
        requests_go_first_ = responder_.take_has_responded();
        return false;
    }

    Requester requester_;
    Responder responder_;

private:
    [[gnu::noinline]] bool send_requests_first(FrameSink& sink) {
        const Psn before = requester_.flight().next;
        requests_go_first_ = !requester_.transmit(sink) && requester_.flight().next == before;
        return responder_.transmit(sink);
    }

    bool requests_go_first_ = false;
};

/// RC or XRC as the standard defines them: go-back-N, and no rate control.
class RcEndpoint final : public ReliableEndpoint {
public:
    RcEndpoint(const Attributes& attributes, SendQueue& queue, Host& host)
        : ReliableEndpoint(attributes, queue, host) {}

    void receive(const Frame& frame) override {
        if (opcodes::responses.contains(frame.packet.opcode)) {
            requester_.receive(frame.packet, frame.payload);
        } else {
            responder_.receive(frame.packet, frame.payload);
        }
    }

    bool wants_to_transmit() const override {
        return responder_.wants_to_transmit() || requester_.wants_to_transmit();
    }

    [[gnu::flatten]] bool transmit(FrameSink& sink) override {
        if (!send_responses(sink)) return false;
        return !requester_.wants_to_transmit() || responder_.has_failed() ||
               requester_.transmit(sink);
    }

    Time next_tick() const override { return requester_.next_tick(); }
    void tick(Time now) override { requester_.tick(now); }
};

}  // namespace softhca::transport
