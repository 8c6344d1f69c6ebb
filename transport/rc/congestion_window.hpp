#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace softhca::transport {

/// A congestion window in PSNs, like TCP's. It doubles each round trip until the first loss (slow
/// start), halves at each loss, and otherwise grows by at most one each round trip.
class CongestionWindow {
public:
    std::uint32_t size() const { return std::min(size_, ramp_); }

    void note_in_flight(std::uint32_t psns) { peak_ = std::max(peak_, psns); }

    void grow(std::uint32_t acknowledged, std::uint32_t limit) {
        has_progressed_ = true;
        if (ramp_ < size_) {
            ramp_ = std::min(ramp_ + acknowledged, size_);
            return;
        }
        if (size_ >= 2 * peak_) return;  // do not grow a window that the sender does not fill
        if (!has_lost_) {
            size_ += acknowledged;
        } else if (credit_ + acknowledged < std::max(size_, min_credit)) {
            credit_ += acknowledged;
        } else {
            credit_ = 0;
            ++size_;
        }
        ramp_ = size_ = std::min(size_, limit);
    }

    void shrink() {
        ramp_ = ramp_start;
        // With no ACK since the last call, this is the same loss again, or the first ACK is slow.
        if (!std::exchange(has_progressed_, false)) return;
        // The window may shrink to one. A loss then costs a time-out, during which other QPs can
        // use the congested queue.
        size_ -= size_ / 2;
        credit_ = peak_ = 0;
        has_lost_ = true;
    }

private:
    static constexpr std::uint32_t initial = 16;
    static constexpr std::uint32_t ramp_start = 2;
    /// A loss wastes a whole window, so small windows, which would lose often, grow more slowly.
    static constexpr std::uint32_t min_credit = 16;

    std::uint32_t size_ = initial;
    /// When a loss shows, the queue is still full of the frames behind it, and would drop a burst.
    /// So resending starts small, and doubles each round trip.
    std::uint32_t ramp_ = initial;
    std::uint32_t credit_ = 0;  ///< PSNs acknowledged since it last grew
    std::uint32_t peak_ = 0;    ///< the most in flight since the last loss
    bool has_lost_ = false;
    bool has_progressed_ = false;
};

}  // namespace softhca::transport
