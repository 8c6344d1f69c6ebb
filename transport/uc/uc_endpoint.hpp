#pragma once

#include "transport/reassembly.hpp"
#include "transport/unreliable_endpoint.hpp"

namespace softhca::transport {

/// One end of an unreliable connection: sends and writes of any length, never acknowledged.
class UcEndpoint final : public UnreliableEndpoint {
public:
    UcEndpoint(const Attributes& attributes, SendQueue& queue, Host& host)
        : UnreliableEndpoint(attributes, queue, host), reassembly_(attributes, host) {}

    void start_receiving(Psn expected) override { expected_psn_ = expected; }
    Psn expected_psn() const override { return expected_psn_; }

    void receive(const Frame& frame) override;
    bool transmit(FrameSink& sink) override;

    void flush() override {
        flush_sends();
        reassembly_.fail_receive(Status::flushed);
    }

private:
    std::optional<Failure> start_request(SendEntry& entry);

    Psn expected_psn_;
    Reassembly reassembly_;
};

}  // namespace softhca::transport
