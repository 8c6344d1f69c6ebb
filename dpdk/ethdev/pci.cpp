// A port on a PCI NIC.

#include <rte_pci.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "dpdk/eal/eal.hpp"
#include "dpdk/ethdev/drivers.hpp"
#include "dpdk/ethdev/hardware.hpp"
#include "os/error.hpp"

namespace softhca::dpdk {
namespace {

using std::filesystem::path;

/// The full form of a PCI address, which is the port's name.
std::string full_pci_address(const std::string& name) {
    rte_pci_addr address{};
    rte_pci_addr_parse(name.c_str(), &address);
    std::array<char, PCI_PRI_STR_SIZE> text{};
    rte_pci_device_name(&address, text.data(), text.size());
    return text.data();
}

path folder_of(const std::string& address) {
    // DPDK honours the same variable.
    const char* const devices = std::getenv("SYSFS_PCI_DEVICES");
    path folder = path(devices ? devices : "/sys/bus/pci/devices") / address;
    if (!exists(folder)) {
        throw os::Error(ENODEV,
                        "there is no such PCI device; `dpdk-devbind.py --status` lists them");
    }
    return folder;
}

void require_vfio_access(const path& folder) {
    std::error_code ungrouped;
    const std::string group = read_symlink(folder / "iommu_group", ungrouped).filename();
    if (ungrouped) return;
    const path no_iommu_node = "/dev/vfio/noiommu-" + group;
    if (exists(no_iommu_node)) {
        require_access(no_iommu_node, "without an IOMMU, run as root");
        return require_physical_addresses();
    }
    const std::string node = "/dev/vfio/" + group;
    require_access(node, os::text("run as root, or `chown ", geteuid(), ' ', node, "`"));
}

/// DPDK drives these NICs through their kernel drivers and libibverbs, so unbinding is of no use.
void refuse_bifurcated_nic(const path& folder) {
    constexpr unsigned mellanox = 0x15b3, microsoft = 0x1414;
    unsigned vendor = 0;
    std::ifstream(folder / "vendor") >> std::hex >> vendor;
    if (vendor != mellanox && vendor != microsoft) return;
    throw os::Error(ENOTSUP, "softhca has no DPDK driver for ",
                    vendor == mellanox ? "ConnectX" : "MANA",
                    "; leave the NIC with its kernel driver, and use --link udp or ",
                    "--link dpdk:net_af_xdp0,iface=INTERFACE");
}

Binding require_handed_over(const std::string& address) {
    const path folder = folder_of(address);
    refuse_bifurcated_nic(folder);
    std::error_code unbound;
    const std::string driver = read_symlink(folder / "driver", unbound).filename();
    if (driver == "vfio-pci") {
        require_vfio_access(folder);
        return Binding::vfio;
    }
    if (driver == "uio_pci_generic" || driver == "igb_uio") {
        require_uio_access(folder);
        return Binding::uio;
    }
    throw os::Error(EBUSY, "the NIC is bound to ", unbound ? "no driver" : driver,
                    "; hand it to DPDK with `dpdk-devbind.py --bind vfio-pci ", address, "`");
}

}  // namespace

bool is_pci_address(const std::string& name) {
    rte_pci_addr address{};
    return rte_pci_addr_parse(name.c_str(), &address) == 0;
}

std::unique_ptr<Ethdev> open_pci(PortSettings settings, const std::string& eal_arguments) {
    Devargs& device = settings.device;
    device.name = full_pci_address(device.name);
    const Binding binding = require_handed_over(device.name);
    start_eal(device.text(), eal_arguments);
    return open_hardware(settings, binding);
}

}  // namespace softhca::dpdk
