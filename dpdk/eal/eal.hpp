#pragma once

#include <pthread.h>

#include <functional>
#include <string>

// DPDK's Environment Abstraction Layer, as a guest in someone else's process.
namespace softhca::dpdk {

/// Runs `work` on a thread of its own, waits for it, and passes on what it throws. DPDK may pin
/// that thread, and the threads that it starts from there inherit a mask that blocks signals.
/// DPDK's control path is not thread-safe, so only one such thread runs at a time.
void run_control_path(const std::function<void()>& work);

/// Starts EAL, unless it runs already. `pci_device` is empty for a virtual port, which then needs
/// no huge pages. EAL has one attempt in a process, so a failure is thrown again on each call.
void start_eal(const std::string& pci_device, const std::string& extra_arguments);

inline constexpr const char* memory_lock_cure =
    "VFIO cannot lock the port's memory; raise the limit with `ulimit -l unlimited`, or run as "
    "root";

/// In the child of a process that started EAL. Its memory is the parent's, and must be left alone.
bool eal_belongs_to_parent();

/// Keeps a thread from being cancelled inside a system call that DPDK makes.
class Uncancellable {
public:
    Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
    Uncancellable(const Uncancellable&) = delete;
    Uncancellable& operator=(const Uncancellable&) = delete;
    ~Uncancellable() { pthread_setcancelstate(before_, nullptr); }

private:
    int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace softhca::dpdk
