#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "fabric/config/fault.hpp"
#include "os/spin_lock.hpp"

namespace softhca::device {

/// The bottlenecks of a `rate` fault: one each way on each adapter, which a process's QPs share.
class Shaper {
public:
    struct Passage {
        std::optional<transport::Time> end;  ///< nothing if the queue was full
        std::uint64_t queued;                ///< bytes ahead of the frame
    };

    explicit Shaper(const Fault& fault)
        : idle_(fault.rate, fault.queue.value_or(transport::Bottleneck::unbounded)) {}

    Passage admit(std::uint64_t guid, Direction direction, std::size_t size, transport::Time now) {
        const std::lock_guard lock(lock_);
        transport::Bottleneck& bottleneck =
            bottlenecks_.try_emplace({guid, direction}, idle_).first->second;
        const std::uint64_t queued = bottleneck.queued(now);
        return {bottleneck.admit(size, now), queued};
    }

private:
    const transport::Bottleneck idle_;
    os::SpinLock lock_;
    std::map<std::pair<std::uint64_t, Direction>, transport::Bottleneck> bottlenecks_;
};

}  // namespace softhca::device
