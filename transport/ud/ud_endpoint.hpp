#pragma once

#include "transport/emit.hpp"
#include "transport/unreliable_endpoint.hpp"

namespace softhca::transport {

/// An unreliable datagram QP: each message is one packet, to whomever its request names.
class UdEndpoint final : public UnreliableEndpoint {
public:
    /// A receive's buffer starts with this much room for the network header.
    static constexpr std::uint32_t grh_size = 40;

    UdEndpoint(const Attributes& attributes, SendQueue& queue, Host& host)
        : UnreliableEndpoint(attributes, queue, host) {}

    void start_receiving(Psn /*expected*/) override {}
    Psn expected_psn() const override { return {}; }

    void receive(const Frame& frame) override;

    const Recipient* next_recipient() const override;
    /// Stops before a datagram for someone else, and after each that is for a group.
    bool transmit(FrameSink& sink) override;

private:
    std::optional<Failure> check(const SendEntry& entry) const;
    Emitted emit_datagram(FrameSink& sink, const SendEntry& entry, const Recipient& recipient);
    void fail_receive(const Failure& failure);

    Receive receive_;
};

}  // namespace softhca::transport
