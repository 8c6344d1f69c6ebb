#pragma once

#include <chrono>
#include <cmath>
#include <cstddef>
#include <utility>

namespace softhca::transport {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::steady_clock::time_point;

inline constexpr Time at_once{};
inline constexpr Time never = Time::max();
/// A deadline that asks for a tick now, but allows it to come up to `slack` late. A long ACK or RNR
/// timer asks for its first tick this way, and so may run that much longer. An ACK usually stops
/// its timer within microseconds, so the host seldom has to deliver the tick.
inline constexpr Time lazy_tick = at_once + Duration{1};
inline constexpr Duration slack = std::chrono::milliseconds(16);

/// `rate` is in bits a second.
inline Duration time_on_wire(std::size_t bytes, double rate) {
    return Duration(std::llround(8e9 * static_cast<double>(bytes) / rate));
}

/// A timer that can be restarted without knowing the time, which spares the data path the clock.
/// It starts to count at the next tick, so it runs between one and two lengths, never less.
class Countdown {
public:
    void restart(Duration length) {
        if (length != length_) reset_deadline(length);
        state_ = State::restarted;
    }
    void stop() { state_ = State::stopped; }
    bool is_running() const { return state_ != State::stopped; }

    Time next_tick() const { return is_running() ? deadline_ : never; }

    /// Returns whether the timer has expired. An expired timer stops.
    bool tick(Time now) {
        if (state_ == State::restarted) {
            deadline_ = now + length_;
            state_ = State::counting;
        }
        if (is_running() && now < deadline_) return false;
        reset_deadline(length_);
        return std::exchange(state_, State::stopped) != State::stopped;
    }

private:
    enum class State { stopped, restarted, counting };

    void reset_deadline(Duration length) {
        length_ = length;
        deadline_ = length >= 2 * slack ? lazy_tick : at_once;
    }

    State state_ = State::stopped;
    Duration length_{};
    Time deadline_ = at_once;
};

}  // namespace softhca::transport
