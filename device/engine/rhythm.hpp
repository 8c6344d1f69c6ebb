#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "device/engine/payoff.hpp"
#include "transport/time.hpp"

namespace softhca::device {

/// Notices an application that posts, and then waits for an answer without polling: it spins on
/// memory, or sleeps on a channel. Waking the progress thread for that answer costs many times what
/// the exchange does, so the post that precedes it had better linger and receive it itself.
///
/// Threads may race here. That makes for a wrong guess, which costs only time.
class Rhythm {
public:
    /// Long enough for a peer that is asleep, or two ends could never fall into step.
    static constexpr transport::Duration longest_linger = std::chrono::microseconds(150);

    /// A message has arrived, outside any linger.
    void note_message(bool was_polled) {
        if (was_polled) return beat_.set(0);
        const std::uint32_t posts = posts_.get();
        const bool is_steady = posts > 0 && posts <= longest_beat && posts == last_posts_.get();
        beat_.set(is_steady ? posts : searching);
        last_posts_.set(posts);
        posts_.set(0);
    }

    /// Returns whether the caller is to linger, and then to call note_linger().
    bool note_post() {
        const std::uint32_t beat = beat_.get();
        if (beat == 0) return false;
        const std::uint32_t posts = posts_.get() + 1;
        posts_.set(posts);
        if (posts > longest_beat) beat_.set(0);
        if (posts != beat || is_lingering_.exchange(true, std::memory_order_acquire)) return false;
        // Lingering hides whether the application would post more, so now and then we look.
        if (++lingers_ % 1024 != 0 && payoff_.should_try()) return true;
        is_lingering_.store(false, std::memory_order_release);
        return false;
    }

    void note_linger(bool was_answered, transport::Duration length) {
        payoff_.record(was_answered && length < worthwhile, length - longest_linger);
        if (was_answered) posts_.set(0);
        is_lingering_.store(false, std::memory_order_release);
    }

private:
    static constexpr std::uint32_t longest_beat = 4;
    static constexpr std::uint32_t searching = -1;
    static constexpr transport::Duration worthwhile = std::chrono::microseconds(40);

    /// Written only when it changes, so that threads which merely read it share its cache line.
    class Hint {
    public:
        std::uint32_t get() const { return value_.load(std::memory_order_relaxed); }
        void set(std::uint32_t value) {
            if (get() != value) value_.store(value, std::memory_order_relaxed);
        }

    private:
        std::atomic<std::uint32_t> value_ = 0;
    };

    Hint beat_;  ///< the posts from one message to the next; 0 while the application polls
    Hint posts_;
    Hint last_posts_;
    std::atomic<bool> is_lingering_ = false;  ///< guards the rest
    std::uint32_t lingers_ = 0;
    Payoff payoff_;
};

}  // namespace softhca::device
