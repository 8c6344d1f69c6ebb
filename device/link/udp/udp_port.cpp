#include "device/link/udp/udp_port.hpp"

#include <atomic>

#include "device/link/udp/udp_rx.hpp"
#include "device/link/udp/udp_tx.hpp"
#include "os/carrier_losses.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::device {
namespace {

class UdpPort final : public NetworkPort {
public:
    UdpPort(const LocalAddress& local, Clock clock)
        : local_(local),
          socket_(open_roce_socket(local)),
          tx_(local, socket_.get(), clock),
          rx_(local, socket_.get()) {
        is_up();  // reads the MTU
    }

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override {
        return tx_.reserve(size, traffic);
    }
    void commit() override { tx_.commit(); }
    bool flush() override { return tx_.flush(); }

    std::size_t receive(std::span<transport::Bytes> frames) override { return rx_.receive(frames); }
    int descriptor() const override { return rx_.descriptor(); }
    void join(const transport::IpAddress& group) override { rx_.join(group); }
    void leave(const transport::IpAddress& group) override { rx_.leave(group); }

    std::size_t mtu() const override { return mtu_; }
    bool is_up() override {
        const std::optional<InterfaceState> state = interface_state(local_, socket_.get());
        if (state) mtu_ = state->mtu;
        return state && state->is_up;
    }
    PortLosses losses() override {
        return {
            .missed = rx_.missed(), .unsent = tx_.unsent(), .link_downs = carrier_losses_.count()};
    }

private:
    LocalAddress local_;
    os::Descriptor socket_;
    std::atomic<std::size_t> mtu_ = 0;
    os::CarrierLosses carrier_losses_{local_.interface};
    UdpTx tx_;
    UdpRx rx_;
};

}  // namespace

std::unique_ptr<NetworkPort> open_udp_port(const transport::IpAddress& address, Clock clock) {
    const os::NoCancellation no_cancellation;
    return std::make_unique<UdpPort>(find_local_address(address), clock);
}

}  // namespace softhca::device
