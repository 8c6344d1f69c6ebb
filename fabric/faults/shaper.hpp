#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "fabric/config/fault.hpp"
#include "os/spin_lock.hpp"

namespace softhca::fabric {

/// Enforces a `rate` fault. It has one bottleneck for each adapter and direction, which all QPs of
/// the process share.
class Shaper {
public:
    struct Result {
        std::optional<transport::Time> departure;  ///< nothing if the queue was full
        std::uint64_t queued;                      ///< bytes ahead of the frame
    };

    explicit Shaper(const Fault& fault)
        : idle_(fault.rate, fault.queue.value_or(transport::Bottleneck::unbounded)) {}

    Result admit(std::uint64_t guid, Direction direction, std::size_t size, transport::Time now) {
        const os::LockGuard lock(lock_);
        transport::Bottleneck& bottleneck =
            bottlenecks_.try_emplace({guid, direction}, idle_).first->second;
        const std::uint64_t queued = bottleneck.queued(now);
        return {bottleneck.admit(size, now), queued};
    }

private:
    const transport::Bottleneck idle_;
    os::SpinLock lock_;
    std::map<std::pair<std::uint64_t, Direction>, transport::Bottleneck> bottlenecks_
        GUARDED_BY(lock_);
};

}  // namespace softhca::fabric
