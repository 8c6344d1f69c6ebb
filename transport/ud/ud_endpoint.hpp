#pragma once

#include "transport/emit.hpp"
#include "transport/endpoint.hpp"

namespace softhca::transport {

/// An unreliable datagram QP: each message is one packet, to whomever its request names.
class UdEndpoint final : public Endpoint {
public:
    /// A receive's buffer starts with this much room for the network header.
    static constexpr std::uint32_t grh_size = 40;

    UdEndpoint(const Attributes& attributes, SendQueue& queue, Host& host)
        : attributes_(attributes), queue_(queue), host_(host) {}

    void start_receiving(Psn /*expected*/) override {}
    void start_sending(Psn first) override {
        next_psn_ = first;
        is_sending_ = true;
    }
    Psn expected_psn() const override { return {}; }
    Psn next_psn() const override { return next_psn_; }

    void receive(const Frame& frame) override;

    bool wants_to_transmit() const override {
        return is_sending_ && queue_.oldest() != queue_.end();
    }
    const Recipient* next_recipient() const override;
    /// Stops before a datagram for someone else, and after each that is for a group.
    bool transmit(FrameSink& sink) override;

    void flush() override { flush_sends(); }
    void flush_sends() override {
        is_sending_ = false;
        queue_.flush(host_);
    }

private:
    std::optional<Failure> check(const SendEntry& entry) const;
    Emitted emit_datagram(FrameSink& sink, const SendEntry& entry, const Recipient& recipient);
    void fail_send(Failure failure);
    void fail_receive(const Failure& failure);

    const Attributes& attributes_;
    SendQueue& queue_;
    Host& host_;
    bool is_sending_ = false;
    Psn next_psn_;
    Receive receive_;
};

}  // namespace softhca::transport
