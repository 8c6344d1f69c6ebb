#pragma once

#include "transport/emit.hpp"
#include "transport/unreliable_endpoint.hpp"

namespace softhca::transport {

/// An unreliable datagram QP: each message is one packet, to the destination that its request
/// names.
class UdEndpoint final : public UnreliableEndpoint {
public:
    /// A receive's buffer starts with this much room for the network header.
    static constexpr std::uint32_t grh_size = 40;

    UdEndpoint(const Attributes& attributes, SendQueue& queue, Host& host)
        : UnreliableEndpoint(attributes, queue, host) {}

    void start_receiving(Psn /*expected*/) override {}
    Psn expected_psn() const override { return {}; }

    void receive(const Frame& frame) override;

    const UdDestination* next_destination() const override;
    /// Stops before a datagram with another destination, and after each multicast datagram, because
    /// the caller picks the sink by destination.
    bool transmit(FrameSink& sink) override;

private:
    std::optional<Failure> check(const SendEntry& entry) const;
    Emitted emit_datagram(FrameSink& sink, const SendEntry& entry,
                          const UdDestination& destination);
    void fail_receive(const Failure& failure);

    Receive receive_;
};

}  // namespace softhca::transport
