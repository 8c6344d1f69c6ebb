#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "transport/wire/packet.hpp"

namespace softhca::transport {

/// Tells a dead peer from a path that drops long frames, and finds the path MTU that would do.
///
/// A probe is a duplicate write, which any responder acknowledges and none carries out. All those
/// acknowledgements look alike, so there is one probe for each ACK time-out. It is half as long
/// after one that was lost, and twice as long after one that was answered.
class PathProbe {
public:
    /// How far behind the oldest unacknowledged PSN a probe is numbered. With one just behind, a
    /// peer whose rq_psn is off by one would carry it out.
    static constexpr std::uint32_t psn_lag = 1U << 22;

    /// Soft-RoCE answers a duplicate with this PSN until it has carried out a request.
    static constexpr Psn placeholder_psn{0xffffff};

    /// Ends the probing, because the path has delivered a packet with this much payload.
    void note_progress(std::uint32_t payload = 0) {
        const std::uint32_t carried = std::max(carried_, payload);
        *this = {};
        carried_ = carried;
    }

    /// `payload` is that of the longest packet of the request that gets no answer.
    void note_timeout(std::uint32_t payload) {
        const std::uint32_t needed = std::bit_ceil(payload);
        if (needed <= min_mtu || answered_ >= needed || is_certain_ || is_due()) return;
        if (state_ == State::answered) {
            size_ *= 2;
        } else {
            if (size_ == answered_) answered_ = 0;
            has_lost_smallest_ |= size_ == min_mtu;
            size_ = (size_ > min_mtu ? size_ : needed) / 2;
        }
        state_ = State::due;
    }

    bool is_due() const { return state_ == State::due; }
    /// The payload size of the current probe.
    std::uint32_t size() const { return size_; }
    void note_sent() { state_ = State::awaited; }

    bool is_awaited() const { return state_ == State::awaited; }
    void note_answer() {
        is_certain_ = size_ == answered_;
        answered_ = size_;
        state_ = State::answered;
    }

    /// Whether an ACK with an old PSN counts as the answer to a probe. Soft-RoCE sends those after
    /// a read. But a peer whose rq_psn is wrong also answers our real requests with old PSNs, so
    /// they do not count if one arrived before the first probe.
    bool takes_stale_answers() const { return !has_stale_responses_; }
    void note_stale_response() { has_stale_responses_ |= state_ == State::idle; }

    /// Whether packets with this payload may be lost for their size.
    bool suspects(std::uint32_t payload) const {
        return answered_ != 0 ? answered_ < payload : !has_lost_smallest_;
    }
    /// The largest probe that was answered, as the path MTU to suggest. It is 0 if the path has
    /// delivered longer packets before, since the MTU is then not the cause.
    std::uint32_t fitting_mtu() const { return answered_ >= carried_ ? answered_ : 0; }

private:
    enum class State : std::uint8_t { idle, due, awaited, answered };

    std::uint32_t carried_ = min_mtu;
    State state_ = State::idle;
    bool is_certain_ = false;  ///< a size was answered both before and after the next was lost
    bool has_lost_smallest_ = false;
    bool has_stale_responses_ = false;
    std::uint32_t size_ = 0;
    std::uint32_t answered_ = 0;  ///< the size last answered, or 0 if it was lost since
};

}  // namespace softhca::transport
