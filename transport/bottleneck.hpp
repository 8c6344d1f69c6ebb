#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "transport/time.hpp"

namespace softhca::transport {

/// ECN marking in the manner of RED. A queue marks no frame while it holds up to `least` bytes, and
/// every frame beyond `most`. In between, the probability rises linearly to `chance`.
struct Marking {
    std::uint64_t least = 0;
    std::uint64_t most = 0;
    double chance = 1;

    /// `draw` is uniform in [0, 1).
    bool marks(std::uint64_t queued, double draw) const {
        if (queued <= least || queued > most) return queued > least;
        return draw * static_cast<double>(most - least) <
               chance * static_cast<double>(queued - least);
    }
};

/// A link of some rate, and the queue before it.
class Bottleneck {
public:
    static constexpr std::uint64_t unbounded = std::numeric_limits<std::uint64_t>::max();

    /// `rate` is in bits a second, and `capacity` in bytes.
    explicit Bottleneck(double rate, std::uint64_t capacity = unbounded)
        : rate_(rate), capacity_(capacity) {}

    std::uint64_t queued(Time now) const {
        const std::chrono::duration<double> backlog = std::max(idle_at_, now) - now;
        return static_cast<std::uint64_t>(backlog.count() * rate_ / 8);
    }

    /// Queues a frame. Returns when its last bit will have left, or nothing if the queue is full.
    std::optional<Time> admit(std::size_t size, Time now) {
        if (now < idle_at_ && queued(now) + size > capacity_) return std::nullopt;
        const double exact = 8e9 * static_cast<double>(size) / rate_ + rounding_error_;
        const Duration length(std::llround(exact));
        rounding_error_ = exact - static_cast<double>(length.count());
        return idle_at_ = std::max(idle_at_, now) + length;
    }

private:
    double rate_;
    std::uint64_t capacity_;
    Time idle_at_;
    double rounding_error_ = 0;  ///< in nanoseconds; carried over to keep the rate exact
};

}  // namespace softhca::transport
