#include "dpdk/ethdev/drivers.hpp"

#include <rte_ethdev.h>

#include "dpdk/eal/eal.hpp"
#include "os/error.hpp"
#include "os/no_cancellation.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::dpdk {
namespace {

/// A port on a virtual driver that needs no workaround. Its bursts may make system calls, so they
/// disable cancellation.
class VirtualPort final : public Ethdev {
public:
    explicit VirtualPort(const PortSettings& settings) : Ethdev(settings.vlan) {
        const std::string& name = settings.device.name;
        const bool is_tap = name.starts_with("net_tap");
        // These lead to a real network, which may not carry jumbo frames.
        const bool leads_to_network = is_tap || name.starts_with("net_virtio");
        const std::size_t mtu =
            settings.mtu.value_or(leads_to_network ? RTE_ETHER_MTU : transport::max_frame_size);
        probe(settings.device);
        if (leads_to_network) require_mtu(mtu);
        configure(mtu);
        // Only this call sets the MTU of the kernel's end of a tap.
        if (is_tap) rte_eth_dev_set_mtu(id(), static_cast<std::uint16_t>(mtu));
        start();
    }

    std::size_t transmit(std::span<rte_mbuf*> frames) override {
        const os::NoCancellation no_cancellation;
        return Ethdev::transmit(frames);
    }
    std::size_t receive(std::span<rte_mbuf*> frames) override {
        const os::NoCancellation no_cancellation;
        return Ethdev::receive(frames);
    }
};

void require_virtual_driver(const std::string& name) {
    std::string known;
    for (const char* driver :
         {"net_af_packet", "net_memif", "net_tap", "net_ring", "net_null", "net_virtio_user"}) {
        if (name.starts_with(driver)) return;
        known += os::text(", ", driver, '0');
    }
    throw os::Error(ENODEV, "unknown driver; name a PCI address such as 0000:03:00.0, or one of ",
                    known.substr(2));
}

}  // namespace

std::unique_ptr<Ethdev> open_ethdev(const PortSettings& settings,
                                    const device::PortOptions& options) {
    const std::string& name = settings.device.name;
    if (is_pci_address(name)) return open_pci(settings, options.eal_arguments);

    require_virtual_driver(name);
    start_eal("", options.eal_arguments);
    if (name.starts_with("net_memif")) return open_memif(settings);
    if (name.starts_with("net_af_packet")) return open_af_packet(settings, options.addresses);
    return std::make_unique<VirtualPort>(settings);
}

}  // namespace softhca::dpdk
