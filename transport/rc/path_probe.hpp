#pragma once

#include <bit>
#include <cstdint>
#include <optional>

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

    /// `payload` is that of the longest packet of the request that gets no answer.
    void note_timeout(std::uint32_t payload) {
        const std::uint32_t needed = std::bit_ceil(payload);
        if (needed <= smallest_mtu || answered_ >= needed || is_certain_ || is_due()) return;
        if (state_ == State::answered) {
            size_ *= 2;
        } else {
            if (size_ == answered_) answered_ = 0;
            size_ = (size_ > smallest_mtu ? size_ : needed) / 2;
        }
        state_ = State::due;
    }

    bool is_due() const { return state_ == State::due; }
    /// Of the payload.
    std::uint32_t size() const { return size_; }
    void note_sent() { state_ = State::awaited; }

    bool is_awaited() const { return state_ == State::awaited; }
    void note_answer() {
        is_certain_ = size_ == answered_;
        answered_ = size_;
        state_ = State::answered;
    }

    /// The size that was answered both before and after the next larger one was lost.
    std::optional<std::uint32_t> fitting_mtu() const {
        return is_certain_ ? std::optional(answered_) : std::nullopt;
    }

private:
    enum class State : std::uint8_t { idle, due, awaited, answered };

    static constexpr std::uint32_t smallest_mtu = 256;

    State state_ = State::idle;
    bool is_certain_ = false;
    std::uint32_t size_ = 0;
    std::uint32_t answered_ = 0;  ///< the latest size that was, unless it has been lost since
};

}  // namespace softhca::transport
