#include "dpdk/ethdev/nic.hpp"

#include <algorithm>
#include <thread>

#include "dpdk/eal/eal.hpp"
#include "dpdk/eal/log.hpp"

namespace softhca::dpdk {

Nic::Nic(const PortSettings& settings) : Ethdev(settings.vlan) {
    probe(settings.device);
    check_dpdk(rte_eth_dev_callback_register(id(), RTE_ETH_EVENT_INTR_RESET, on_reset_event, this),
               "cannot watch for resets");
}

Nic::~Nic() {
    // It fails with EAGAIN while the callback runs.
    while (rte_eth_dev_callback_unregister(id(), RTE_ETH_EVENT_INTR_RESET, on_reset_event, this) ==
           -EAGAIN) {
        std::this_thread::yield();
    }
}

std::size_t Nic::network_mtu(const PortSettings& settings) const {
    const std::size_t most = driver_mtu();
    const std::size_t mtu = settings.mtu.value_or(std::min<std::size_t>(RTE_ETHER_MTU, most));
    if (mtu <= most) return mtu;
    throw os::Error(
        EINVAL, "its driver carries at most ", most,
        " bytes; lower mtu=, or for jumbo frames use net_af_packet0 on a kernel interface");
}

void Nic::open(const Configuration& wanted) {
    configuration_ = wanted;
    try {
        bring_up();
    } catch (const os::Error&) {
        // Some drivers refuse to start, rather than do without an interrupt.
        if (!std::exchange(configuration_.has_interrupt, false)) throw;
        stop();
        bring_up();
    }
}

void Nic::bring_up() {
    configure(configuration_);
    tell_mtu();
    start();
    // virtio, for one, drops the VLANs that it was not told of. A driver that fails this call has
    // no VLAN filter.
    if (vlan().id != 0) rte_eth_dev_vlan_filter(id(), vlan().id, 1);
    if (!groups_.empty()) filter_multicast(groups_);
    const int source =
        configuration_.has_interrupt ? rte_eth_dev_rx_intr_ctl_q_get_fd(id(), 0) : -1;
    if (source < 0) return;
    interrupt_.add_source(source);
    enable_interrupt();  // after a reset, the port's owner may be asleep already
}

/// ENA, gve and the kernel's end of a tap learn the MTU only by this call. A driver that fails it
/// keeps the standard MTU, or is a virtual one that has no limit.
void Nic::tell_mtu() {
    const int result = rte_eth_dev_set_mtu(id(), static_cast<std::uint16_t>(mtu()));
    if (configuration_.leads_to_network && mtu() > RTE_ETHER_MTU)
        check_dpdk(result, "its driver refuses jumbo frames; lower mtu=");
}

void Nic::acknowledge_interrupt() {
    interrupt_.acknowledge();
    switch_interrupt(false);
}

void Nic::set_multicast_filter(std::span<const transport::MacAddress> groups) {
    groups_.assign(groups.begin(), groups.end());
    filter_multicast(groups_);
}

/// It may be called on any of DPDK's threads, which must not reset the device themselves.
int Nic::on_reset_event(std::uint16_t /*port*/, rte_eth_event_type /*type*/, void* self,
                        void* /*data*/) {
    static_cast<Nic*>(self)->is_reset_requested_ = true;
    return 0;
}

/// A reset takes two calls, so that the link is reported as down between them.
void Nic::maintain() {
    run_timers();
    if (is_resetting_) {
        reset();
    } else if (is_reset_requested_) {
        os::warn("softhca: the NIC's driver has asked for a reset; the port is down meanwhile");
        suspend();
        is_resetting_ = true;
    }
}

void Nic::reset() try {
    is_reset_requested_ = false;
    run_control_path([this] {
        stop();
        const int result = rte_eth_dev_reset(id());
        if (result != -ENOTSUP) check_dpdk(result, "its driver failed");
        bring_up();
    });
    is_resetting_ = has_reset_failed_ = false;
} catch (const std::exception& error) {
    // A virtual function cannot start before its physical function has finished its own reset.
    if (!std::exchange(has_reset_failed_, true))
        os::warn_of("softhca: cannot reset the NIC yet, and will keep trying: ", error);
}

}  // namespace softhca::dpdk
