#pragma once

#include <vector>

#include "dpdk/ethdev/ethdev.hpp"
#include "dpdk/ethdev/receive_interrupt.hpp"
#include "dpdk/ethdev/settings.hpp"

namespace softhca::dpdk {

/// A port whose driver needs no workaround. It does what the ethdev API leaves to the application:
/// it sets the MTU and the multicast filter, runs the driver's timers, and resets the device when
/// the driver asks.
class Nic : public Ethdev {
public:
    ~Nic() override;

    int descriptor() const override { return interrupt_.descriptor(); }
    void enable_interrupt() override { switch_interrupt(true); }
    void acknowledge_interrupt() override;
    void maintain() override;
    void set_multicast_filter(std::span<const transport::MacAddress> groups) override;

protected:
    explicit Nic(const PortSettings& settings);

    /// Starts the port, without an interrupt if it can have none.
    void open(const Configuration& wanted);
    /// For a port that leads to a real network, whose switches may not carry jumbo frames.
    /// Throws if the driver cannot carry what the user has asked for.
    std::size_t network_mtu(const PortSettings& settings) const;

private:
    void bring_up();
    void tell_mtu();
    void reset();
    static int on_reset_event(std::uint16_t port, rte_eth_event_type type, void* self, void* data);

    Configuration configuration_;
    ReceiveInterrupt interrupt_;
    std::vector<transport::MacAddress> groups_;
    std::atomic<bool> is_reset_requested_ = false;
    bool is_resetting_ = false;
    bool has_reset_failed_ = false;
};

}  // namespace softhca::dpdk
