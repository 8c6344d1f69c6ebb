#pragma once

#include <memory>
#include <optional>

#include "transport/design/design.hpp"
#include "transport/design/pacer.hpp"
#include "transport/rc/rc_endpoint.hpp"

namespace softhca::transport {

/// RC with the congestion control and loss recovery of a Design. It is a class apart from
/// RcEndpoint so that standard QPs pay nothing for the hooks.
class DesignedEndpoint final : public ReliableEndpoint {
public:
    DesignedEndpoint(const Attributes& attributes, SendQueue& queue, Host& host);

    void receive(const Frame& frame) override;
    std::size_t early_packets() const override { return recovery_->early_packets(); }
    bool wants_to_transmit() const override;
    bool transmit(FrameSink& sink) override;
    Time next_tick() const override;
    void tick(Time now) override;

private:
    void watch_for_congestion(const Frame& frame);
    bool send_notification(FrameSink& sink);
    bool send_in_order(FrameSink& sink);

    const Attributes& attributes_;
    Host& host_;
    std::unique_ptr<Recovery> recovery_;
    std::optional<Pacer> pacer_;
    bool owes_notification_ = false;
    Time next_notification_;
};

}  // namespace softhca::transport
