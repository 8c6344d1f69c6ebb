#include "dpdk/ethdev/drivers.hpp"

#include <rte_ethdev.h>
#include <rte_pci.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "dpdk/eal/eal.hpp"
#include "os/error.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::dpdk {
namespace {

using namespace std::chrono_literals;

/// A virtual port that needs nothing special, though its bursts may be system calls.
class VirtualPort final : public Ethdev {
public:
    VirtualPort(const DeviceName& device, std::size_t mtu) {
        probe(device);
        configure(std::min(mtu, driver_mtu()));
        start();
    }

    std::size_t transmit(std::span<rte_mbuf*> frames) override {
        const Uncancellable uncancellable;
        return Ethdev::transmit(frames);
    }
    std::size_t receive(std::span<rte_mbuf*> frames) override {
        const Uncancellable uncancellable;
        return Ethdev::receive(frames);
    }
};

class PciPort final : public Ethdev {
public:
    PciPort(const DeviceName& device, std::size_t mtu) {
        probe(device);
        configure(std::min(mtu, driver_mtu()));
        start();
        // Starting resets the link, and negotiating it takes longer than a QP's retries last.
        const auto limit = std::chrono::steady_clock::now() + 9s;
        while (!link_is_up() && std::chrono::steady_clock::now() < limit) {
            std::this_thread::sleep_for(10ms);
        }
    }

    /// Stopping discards what the NIC has not yet fetched.
    ~PciPort() override { std::this_thread::sleep_for(2ms); }
};

/// The full form of a PCI address, which is the port's name.
std::optional<std::string> as_pci_address(const std::string& name) {
    rte_pci_addr address{};
    if (rte_pci_addr_parse(name.c_str(), &address) != 0) return std::nullopt;
    std::array<char, PCI_PRI_STR_SIZE> text{};
    rte_pci_device_name(&address, text.data(), text.size());
    return text.data();
}

void require_bound(const std::string& address) {
    // DPDK honours the same variable.
    const char* const devices = std::getenv("SYSFS_PCI_DEVICES");
    const auto folder = std::filesystem::path(devices ? devices : "/sys/bus/pci/devices") / address;
    if (!exists(folder)) {
        throw os::Error(ENODEV,
                        "there is no such PCI device; `dpdk-devbind.py --status` lists them");
    }
    std::error_code unbound;
    const std::string driver = read_symlink(folder / "driver", unbound).filename();
    if (driver == "vfio-pci" || driver == "uio_pci_generic" || driver == "igb_uio") return;
    throw os::Error(EBUSY, "the NIC is bound to ", unbound ? "no driver" : driver,
                    "; hand it to DPDK with `dpdk-devbind.py --bind vfio-pci ", address, "`");
}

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

/// Takes mtu=, which is our argument and no driver's.
std::size_t take_mtu(DeviceName& device, std::size_t otherwise) {
    const std::size_t mtu = device.number("mtu", otherwise);
    device.erase("mtu");
    return std::min(mtu, transport::max_frame_size);
}

}  // namespace

std::unique_ptr<Ethdev> open_ethdev(const device::PortOptions& options) {
    DeviceName device(options.device);
    if (const auto address = as_pci_address(device.name)) {
        device.name = *address;
        // Nothing tells whether the switch beyond a NIC takes jumbo frames.
        const std::size_t mtu = take_mtu(device, RTE_ETHER_MTU);
        require_bound(*address);
        start_eal(os::text(*address, ',', device.arguments()), options.eal_arguments);
        return std::make_unique<PciPort>(device, mtu);
    }

    require_virtual_driver(device.name);
    // Nor does anything tell what lies beyond these.
    const bool leads_on =
        device.name.starts_with("net_tap") || device.name.starts_with("net_virtio");
    const std::size_t mtu = take_mtu(device, leads_on ? RTE_ETHER_MTU : transport::max_frame_size);
    start_eal("", options.eal_arguments);
    if (device.name.starts_with("net_memif")) return open_memif(device, mtu);
    if (device.name.starts_with("net_af_packet")) {
        return open_af_packet(device, mtu, options.addresses);
    }
    return std::make_unique<VirtualPort>(device, mtu);
}

}  // namespace softhca::dpdk
