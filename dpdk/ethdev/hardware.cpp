#include "dpdk/ethdev/hardware.hpp"

#include <fcntl.h>
#include <rte_memory.h>
#include <unistd.h>

#include <thread>

#include "dpdk/eal/eal.hpp"
#include "dpdk/eal/log.hpp"
#include "dpdk/ethdev/nic.hpp"
#include "os/sleep.hpp"

namespace softhca::dpdk {
namespace {

using namespace std::chrono_literals;

class HardwarePort final : public Nic {
public:
    HardwarePort(const PortSettings& settings, Binding binding) : Nic(settings) {
        const std::uint64_t vlan_filter = vlan().id != 0 ? RTE_ETH_RX_OFFLOAD_VLAN_FILTER : 0;
        // UIO has one interrupt, which the driver needs for itself. QEMU also loses that one if it
        // comes while UIO has it masked, and the owner would then sleep for ever.
        open({.mtu = network_mtu(settings),
              .receive_offloads = RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | vlan_filter,
              .has_interrupt = !settings.is_poll_mode && binding == Binding::vfio,
              .leads_to_network = true});
        require_reachable_memory();
        if (!settings.is_poll_mode && descriptor() < 0) {
            os::warn(
                "softhca: the NIC gives no receive interrupt, so frames may wait for 8 ms; bind it "
                "to vfio-pci, or leave out idle=sleep");
        }
        // Starting resets the link, and negotiating it takes longer than a QP's retries last.
        os::poll_until([this] { return link_is_up(); }, 10ms, 9s);
    }

    /// Waits for the last frames, since stopping discards what the NIC has not yet fetched.
    ~HardwarePort() override { std::this_thread::sleep_for(2ms); }

private:
    /// When VFIO refuses to pin the buffers, EAL logs it and carries on.
    static void require_reachable_memory() {
        const std::string log = take_log();
        if (log.find("DMA remapping") != std::string::npos) {
            throw os::Error(ENOMEM, memory_lock_advice, log);
        }
    }
};

}  // namespace

std::unique_ptr<Ethdev> open_hardware(const PortSettings& settings, Binding binding) {
    return std::make_unique<HardwarePort>(settings, binding);
}

void require_access(const std::filesystem::path& node, const std::string& advice) {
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

void require_uio_access(const std::filesystem::path& folder) {
    std::error_code none;
    for (const auto& entry : std::filesystem::directory_iterator(folder / "uio", none)) {
        require_access("/dev" / entry.path().filename(),
                       "run as root, or bind a PCI NIC to vfio-pci");
    }
    require_physical_addresses();
}

}  // namespace softhca::dpdk
