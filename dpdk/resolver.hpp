#pragma once

#include <atomic>
#include <ctime>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "dpdk/ethdev/ethdev.hpp"
#include "dpdk/neighbour/station.hpp"

namespace softhca::dpdk {

/// Good to a few milliseconds, and cheap enough for every burst.
inline Time coarse_now() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return Time(std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec));
}

/// A station on a port, shared by the side that asks for neighbours and the side that hears them.
class Resolver {
public:
    Resolver(Ethdev& ethdev, std::vector<IpAddress> addresses)
        : ethdev_(ethdev), station_(ethdev.mac(), std::move(addresses)) {}

    Station::Content classify(Bytes frame) const { return station_.classify(frame); }

    void hear(Bytes frame) {
        const std::scoped_lock lock(mutex_);
        if (const auto answer = station_.hear(frame, coarse_now())) {
            ethdev_.transmit_first(answer->bytes());
        }
        generation_.fetch_add(1, std::memory_order_relaxed);
    }

    std::optional<MacAddress> resolve(const IpAddress& source, const IpAddress& destination) {
        const std::scoped_lock lock(mutex_);
        const auto [mac, solicitation] = station_.resolve(source, destination, coarse_now());
        if (solicitation) ethdev_.transmit_first(solicitation->bytes());
        return mac;
    }

    /// Changes whenever an earlier resolution may have become wrong.
    unsigned generation() const { return generation_.load(std::memory_order_relaxed); }

private:
    Ethdev& ethdev_;
    std::mutex mutex_;
    Station station_;
    std::atomic<unsigned> generation_ = 0;
};

}  // namespace softhca::dpdk
