// A port on the synthetic NIC of Hyper-V and Azure, which is named by a UUID.

#include <rte_uuid.h>

#include <filesystem>

#include "dpdk/eal/eal.hpp"
#include "dpdk/ethdev/drivers.hpp"
#include "dpdk/ethdev/hardware.hpp"
#include "os/error.hpp"

namespace softhca::dpdk {
namespace {

bool is_vmbus_wanted = false;  ///< used only within run_control_path()

}  // namespace

bool is_vmbus_id(const std::string& name) {
    rte_uuid_t id;
    return rte_uuid_parse(name.c_str(), id) == 0;
}

std::unique_ptr<Ethdev> open_vmbus(const PortSettings& settings, const std::string& eal_arguments) {
    const std::string& id = settings.device.name;
    const auto folder = std::filesystem::path("/sys/bus/vmbus/devices") / id;
    if (!exists(folder)) {
        throw os::Error(ENODEV,
                        "there is no such VMBus device; `readlink /sys/class/net/eth1/device` ends "
                        "with the UUID of eth1");
    }
    std::error_code unbound;
    const std::string driver = read_symlink(folder / "driver", unbound).filename();
    if (driver != "uio_hv_generic") {
        throw os::Error(EBUSY, "the NIC is bound to ", unbound ? "no driver" : driver,
                        "; hand it to DPDK with `driverctl -b vmbus set-override ", id,
                        " uio_hv_generic`");
    }
    require_uio_access(folder);
    is_vmbus_wanted = true;
    // With no PCI device on its list, EAL would take them all.
    start_eal(settings.device.text(), "--no-pci " + eal_arguments);
    return open_hardware(settings, Binding::uio);
}

#ifdef RTE_BUS_VMBUS
// NOLINTBEGIN(bugprone-reserved-identifier): see eal/wrapped_calls.cpp
extern "C" {

/// This bus ignores EAL's list of allowed devices, and takes every NIC that has been handed to
/// DPDK. A port of another kind must leave those to their own programs.
int __real_rte_vmbus_scan();
int __wrap_rte_vmbus_scan() {
    return is_vmbus_wanted ? __real_rte_vmbus_scan() : 0;
}
}
// NOLINTEND(bugprone-reserved-identifier)
#endif

}  // namespace softhca::dpdk
