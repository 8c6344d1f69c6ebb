#pragma once

#include <chrono>

namespace softhca::transport {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::steady_clock::time_point;

inline constexpr Time at_once{};
inline constexpr Time never = Time::max();

/// A timer that can be restarted without knowing the time, which spares the data path the clock.
/// It starts to count at the next tick, so it runs between one and two lengths, never less.
class Countdown {
public:
    void restart(Duration length) {
        if (length != length_) deadline_ = at_once;
        length_ = length;
        state_ = State::restarted;
    }
    void stop() { state_ = State::stopped; }
    bool is_running() const { return state_ != State::stopped; }

    Time next_tick() const { return is_running() ? deadline_ : never; }

    /// Returns whether it has run out, and then stops.
    bool tick(Time now) {
        if (state_ == State::restarted) {
            deadline_ = now + length_;
            state_ = State::counting;
        }
        if (now < next_tick()) return false;
        stop();
        return true;
    }

private:
    enum class State { stopped, restarted, counting };

    State state_ = State::stopped;
    Duration length_{};
    Time deadline_ = at_once;
};

}  // namespace softhca::transport
