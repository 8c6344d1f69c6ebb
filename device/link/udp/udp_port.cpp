#include "device/link/udp/udp_port.hpp"

#include <atomic>

#include "device/link/udp/udp_rx.hpp"
#include "device/link/udp/udp_tx.hpp"
#include "os/carrier_losses.hpp"
#include "os/no_cancellation.hpp"

namespace softhca::device {
namespace {

class UdpPort : public NetworkPort {
public:
    UdpPort(const LocalAddress& local, os::Descriptor socket, Clock clock)
        : local_(local),
          socket_(std::move(socket)),
          tx_(local, socket_.get(), clock),
          rx_(local, socket_.get()) {
        UdpPort::is_up();  // reads the MTU
    }

    std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override {
        return tx_.reserve(size, traffic);
    }
    void commit() override { tx_.commit(); }
    bool flush() override { return tx_.flush(); }

    std::size_t receive(std::span<transport::Bytes> frames) override { return rx_.receive(frames); }
    bool has_checked_icrcs() const override { return rx_.has_checked_icrcs(); }
    int descriptor() const override { return rx_.descriptor(); }
    void join(const transport::IpAddress& group) override { rx_.join(group); }
    void leave(const transport::IpAddress& group) override { rx_.leave(group); }

    bool makes_system_calls() const override { return true; }
    std::size_t mtu() const override { return mtu_; }
    bool is_up() override {
        const std::optional<InterfaceState> state = interface_state(local_, socket_.get());
        if (state) mtu_ = state->mtu;
        return state && state->is_up;
    }
    PortLosses losses() override { return {.unsent = tx_.unsent()}; }

protected:
    LocalAddress local_;
    os::Descriptor socket_;
    std::atomic<std::size_t> mtu_ = 0;
    UdpTx tx_;
    UdpRx rx_;
};

class OwnedUdpPort final : public UdpPort {
public:
    using UdpPort::UdpPort;

    PortLosses losses() override {
        return {
            .missed = rx_.missed(), .unsent = tx_.unsent(), .link_downs = carrier_losses_.count()};
    }

private:
    os::CarrierLosses carrier_losses_{local_.interface};
};

}  // namespace

std::unique_ptr<NetworkPort> open_udp_port(const transport::IpAddress& address, Clock clock) {
    const os::NoCancellation no_cancellation;
    const LocalAddress local = find_local_address(address);
    return open_udp_port(local, open_roce_socket(local), clock);
}

std::unique_ptr<NetworkPort> open_udp_port(const LocalAddress& local, os::Descriptor socket,
                                           Clock clock) {
    return std::make_unique<OwnedUdpPort>(local, std::move(socket), clock);
}

std::unique_ptr<NetworkPort> borrow_udp_port(const LocalAddress& local, os::Descriptor socket,
                                             Clock clock) {
    return std::make_unique<UdpPort>(local, std::move(socket), clock);
}

}  // namespace softhca::device
