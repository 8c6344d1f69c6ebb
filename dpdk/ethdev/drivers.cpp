#include "dpdk/ethdev/drivers.hpp"

#include "dpdk/eal/eal.hpp"
#include "dpdk/ethdev/nic.hpp"
#include "os/error.hpp"
#include "os/no_cancellation.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::dpdk {
namespace {

/// A port on a virtual driver that needs no workaround. Its bursts may make system calls, so they
/// disable cancellation.
class VirtualPort final : public Nic {
public:
    explicit VirtualPort(const PortSettings& settings) : Nic(settings) {
        const std::string& name = settings.device.name;
        const bool is_tap = name.starts_with("net_tap");
        if (is_tap || name.starts_with("net_virtio")) {
            open({.mtu = network_mtu(settings),
                  .has_interrupt = is_tap || !settings.is_poll_mode,
                  .leads_to_network = true});
        } else {
            open({.mtu = settings.mtu.value_or(transport::max_frame_size)});
        }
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
    for (const char* driver : {"net_af_packet", "net_af_xdp", "net_memif", "net_tap", "net_ring",
                               "net_null", "net_virtio_user"}) {
        if (name.starts_with(driver)) return;
        known += os::text(", ", driver, '0');
    }
    throw os::Error(
        ENODEV, "unknown driver; name a PCI address such as 0000:03:00.0, a VMBus UUID, or one of ",
        known.substr(2));
}

}  // namespace

std::unique_ptr<Ethdev> open_ethdev(const PortSettings& settings,
                                    const device::PortOptions& options) {
    const std::string& name = settings.device.name;
    if (is_pci_address(name)) return open_pci(settings, options.eal_arguments);
    if (is_vmbus_id(name)) return open_vmbus(settings, options.eal_arguments);

    require_virtual_driver(name);
    start_eal("", options.eal_arguments);
    if (name.starts_with("net_memif")) return open_memif(settings);
    if (name.starts_with("net_af_packet")) return open_af_packet(settings, options.addresses);
    if (name.starts_with("net_af_xdp")) return open_af_xdp(settings, options.addresses);
    return std::make_unique<VirtualPort>(settings);
}

}  // namespace softhca::dpdk
