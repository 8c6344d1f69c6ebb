#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "device/object_lock.hpp"

namespace softhca::device {

/// The memory accesses that a QP has deferred. They are made in numbered steps, with pauses between
/// them in which the program can see the memory. Within a step they keep the order of their adding.
class DmaQueue {
public:
    using Step = std::uint64_t;

    /// The latest step that has run.
    Step done() const { return done_; }
    bool empty() const { return steps_.empty(); }

    /// Makes the access in this step, or at once if the step has run. The oldest steps run early if
    /// the queue would otherwise grow with a stream of messages.
    template <typename Access>
    void add(Step step, const Access& access) REQUIRES_SHARED(the_object_lock) {
        if (step <= done_) return access();
        if (step - done_ > max_steps) run_through(step - max_steps);
        try {
            steps_.resize(std::max<std::size_t>(steps_.size(), step - done_));
            steps_[step - done_ - 1].emplace_back(access);
        } catch (const std::bad_alloc&) {
            run_through(step);
            access();
        }
    }

    void run_through(Step last) {
        for (; done_ < last; ++done_) {
            if (steps_.empty()) continue;
            const auto accesses = std::move(steps_.front());
            steps_.pop_front();
            for (const auto& access : accesses) access();
        }
    }
    void run_all() { run_through(done_ + steps_.size()); }
    void discard_all() {
        done_ += steps_.size();
        steps_.clear();
    }

private:
    static constexpr Step max_steps = 8;

    Step done_ = 0;
    std::deque<std::vector<std::function<void()>>> steps_;
};

}  // namespace softhca::device
