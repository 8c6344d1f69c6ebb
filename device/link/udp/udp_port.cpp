#include "device/link/udp/udp_port.hpp"

#include <atomic>

#include "device/link/udp/udp_rx.hpp"
#include "device/link/udp/udp_tx.hpp"
#include "os/carrier_losses.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::device {
namespace {

class UdpPort final : public Port {
public:
    explicit UdpPort(const LocalAddress& local)
        : local_(local),
          socket_(open_roce_socket(local)),
          outbox_(local, socket_.get()),
          inbox_(local, socket_.get()) {
        is_up();
    }

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override {
        return outbox_.reserve(size, traffic);
    }
    void commit() override { outbox_.commit(); }
    bool flush() override { return outbox_.flush(); }

    std::size_t receive(std::span<transport::Bytes> frames) override {
        return inbox_.receive(frames);
    }
    int descriptor() const override { return inbox_.descriptor(); }
    void join(const transport::IpAddress& group) override { inbox_.join(group); }
    void leave(const transport::IpAddress& group) override { inbox_.leave(group); }

    std::size_t mtu() const override { return mtu_; }
    bool is_up() override {
        const std::optional<InterfaceState> state = interface_state(local_, socket_.get());
        if (state) mtu_ = state->mtu;
        return state && state->is_up;
    }
    PortLosses losses() override {
        return {.missed = inbox_.missed(),
                .unsent = outbox_.unsent(),
                .carriers = carrier_losses_.count()};
    }

private:
    LocalAddress local_;
    os::Descriptor socket_;
    std::atomic<std::size_t> mtu_ = 0;
    os::CarrierLosses carrier_losses_{local_.interface};
    UdpOutbox outbox_;
    UdpInbox inbox_;
};

}  // namespace

std::unique_ptr<Port> open_udp_port(const transport::IpAddress& address) {
    const os::NoCancellation no_cancellation;
    return std::make_unique<UdpPort>(find_local_address(address));
}

}  // namespace softhca::device
