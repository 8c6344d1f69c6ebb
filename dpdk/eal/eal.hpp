#pragma once

#include <functional>
#include <string>

// DPDK's Environment Abstraction Layer, started so that it does not disturb the application.
namespace softhca::dpdk {

/// Runs `work` on a thread of its own, waits for it, and passes on what it throws. DPDK may pin
/// that thread, and the threads that it starts from there inherit a mask that blocks signals.
/// DPDK's control path is not thread-safe, so only one such thread runs at a time.
void run_control_path(const std::function<void()>& work);

/// Starts EAL, unless it runs already. `nic` is empty for a virtual port, which then needs
/// no huge pages. EAL has one attempt in a process, so a failure is thrown again on each call.
void start_eal(const std::string& nic, const std::string& extra_arguments);

/// Runs the drivers' timers that are due, such as ENA's watchdog.
void run_timers();

inline constexpr const char* ice_package_advice =
    "the ice driver needs /lib/firmware/intel/ice/ddp/ice.pkg uncompressed; unpack it, or add "
    ",safe-mode-support=1 to --link";
inline constexpr const char* memory_lock_advice =
    "VFIO cannot lock the port's memory; raise the limit with `ulimit -l unlimited`, or run as "
    "root";

/// True in the child of a process that started EAL. EAL's memory is then the parent's, and must be
/// left alone.
bool eal_belongs_to_parent();

}  // namespace softhca::dpdk
