#pragma once

#include <functional>
#include <string>

// DPDK's Environment Abstraction Layer, started so that it does not disturb the application.
namespace softhca::dpdk {

/// Runs `work` on a thread of its own, waits for it, and passes on what it throws. DPDK may pin
/// that thread, and the threads that it starts from there inherit a mask that blocks signals.
/// DPDK's control path is not thread-safe, so only one such thread runs at a time.
void run_control_path(const std::function<void()>& work);

/// Starts EAL, unless it runs already. `pci_device` is empty for a virtual port, which then needs
/// no huge pages. EAL has one attempt in a process, so a failure is thrown again on each call.
void start_eal(const std::string& pci_device, const std::string& extra_arguments);

inline constexpr const char* memory_lock_advice =
    "VFIO cannot lock the port's memory; raise the limit with `ulimit -l unlimited`, or run as "
    "root";

/// True in the child of a process that started EAL. EAL's memory is then the parent's, and must be
/// left alone.
bool eal_belongs_to_parent();

}  // namespace softhca::dpdk
