#pragma once

#include <memory>

#include "fabric/membership.hpp"
#include "os/spin_lock.hpp"

// How a port's owner learns that some process has a QP connected through the port. Each such
// process holds a shared record lock on the port's lock file, which is independent of the owner's
// flock. So a request outlives a change of owner or daemon, and ends when its process is killed.
namespace softhca::device {

/// One process's request that a port be polled. It stands for as long as any QP has a share in it.
class PollingRequest {
public:
    using Share = std::shared_ptr<const os::Descriptor>;

    /// Returns null if the process has no descriptor or memory to spare, which only costs latency.
    Share share(const fabric::Membership& member, std::uint64_t port_guid) noexcept;

private:
    os::SpinLock lock_;
    Share::weak_type file_ GUARDED_BY(lock_);
};

/// Whether any process has such a request. `lock_file` is what lock_port() has returned.
bool is_polling_requested(const os::Descriptor& lock_file);

}  // namespace softhca::device
