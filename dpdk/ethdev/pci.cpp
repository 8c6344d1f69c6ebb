// A port on a NIC that the kernel has handed over.

#include <fcntl.h>
#include <rte_ethdev.h>
#include <rte_memory.h>
#include <rte_pci.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "dpdk/eal/eal.hpp"
#include "dpdk/eal/log.hpp"
#include "dpdk/ethdev/drivers.hpp"
#include "os/error.hpp"

namespace softhca::dpdk {
namespace {

using namespace std::chrono_literals;
using std::filesystem::path;

class PciPort final : public Ethdev {
public:
    explicit PciPort(const PortSettings& settings) : Ethdev(settings.vlan) {
        probe(settings.device);
        // The default is the standard MTU, since the switch may not carry jumbo frames.
        const std::size_t mtu = settings.mtu.value_or(RTE_ETHER_MTU);
        require_mtu(mtu);
        const bool is_tagged = vlan().id != 0;
        configure(mtu, 0,
                  RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | (is_tagged ? RTE_ETH_RX_OFFLOAD_VLAN_FILTER : 0));
        start();
        require_reachable_memory();
        // virtio, for one, drops the VLANs that it was not told of. A driver that fails this call
        // has no VLAN filter.
        if (is_tagged) rte_eth_dev_vlan_filter(id(), vlan().id, 1);

        // Starting resets the link, and negotiating it takes longer than a QP's retries last.
        const auto limit = std::chrono::steady_clock::now() + 9s;
        while (!link_is_up() && std::chrono::steady_clock::now() < limit) {
            std::this_thread::sleep_for(10ms);
        }
    }

    /// Waits for the last frames, since stopping discards what the NIC has not yet fetched.
    ~PciPort() override { std::this_thread::sleep_for(2ms); }

private:
    /// When VFIO refuses to pin the buffers, EAL logs it and carries on.
    static void require_reachable_memory() {
        const std::string log = take_log();
        if (log.find("DMA remapping") != std::string::npos) {
            throw os::Error(ENOMEM, memory_lock_advice, log);
        }
    }
};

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

void require_access(const path& node, const std::string& advice) {
    if (faccessat(AT_FDCWD, node.c_str(), R_OK | W_OK, AT_EACCESS) == 0) return;
    if (errno == ENOENT) {
        throw os::Error(ENOENT, node.string(), " is missing; give it to this container, as with ",
                        "`docker run --device ", node.string(), "`");
    }
    throw os::Error(EACCES, "may not open ", node.string(), "; ", advice);
}

void require_physical_addresses() {
    const int resident = 0;
    if (rte_mem_virt2phy(&resident) != RTE_BAD_PHYS_ADDR) return;
    throw os::Error(EPERM,
                    "without an IOMMU the NIC needs physical addresses, which take CAP_SYS_ADMIN; "
                    "run as root, or enable the IOMMU and bind the NIC to vfio-pci");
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

void require_uio_access(const path& folder) {
    std::error_code none;
    for (const auto& entry : std::filesystem::directory_iterator(folder / "uio", none)) {
        require_access("/dev" / entry.path().filename(),
                       "run as root, or bind the NIC to vfio-pci");
    }
    require_physical_addresses();
}

void require_handed_over(const std::string& address) {
    const path folder = folder_of(address);
    std::error_code unbound;
    const std::string driver = read_symlink(folder / "driver", unbound).filename();
    if (driver == "vfio-pci") return require_vfio_access(folder);
    if (driver == "uio_pci_generic" || driver == "igb_uio") return require_uio_access(folder);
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
    require_handed_over(device.name);
    start_eal(device.text(), eal_arguments);
    return std::make_unique<PciPort>(settings);
}

}  // namespace softhca::dpdk
