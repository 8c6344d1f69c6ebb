#pragma once

#include <sched.h>
#include <sys/resource.h>

#include "device/clock.hpp"
#include "device/progress_policy.hpp"
#include "os/thread_state.hpp"

namespace softhca::device {

/// The calling thread's PollBackoff, with the system calls that carry out its decisions.
class PollingThread : public policy::PollBackoff {
public:
    static PollingThread& current() {
        // This aligns the library's whole thread-local block. If that begins 16 bytes into a page,
        // GCC 12's LeakSanitizer misreads it and crashes the program at exit.
        alignas(64) static constinit thread_local PollingThread thread;
        os::ThreadState* state = os::ThreadState::current();
        if (state != nullptr && std::exchange(state->has_polled_work, false)) thread.note_work();
        return thread;
    }

    /// The same as current().note_work(), without the call that reaching a thread-local variable
    /// costs. It takes effect at the next current().
    static void note_work_cheaply() {
        if (os::ThreadState* state = os::ThreadState::current()) [[likely]] {
            state->has_polled_work = true;
        } else {
            current().note_work();
        }
    }

    void yield_if_due(const Clock& clock, transport::Time now,
                      transport::Duration max_interval = policy::max_yield_interval) {
        if (!should_yield(now, max_interval)) return;
        const transport::Time start = clock.now();
        sched_yield();
        note_yield(now, clock.now() - start, [this] {
            rusage usage{};
            getrusage(RUSAGE_THREAD, &usage);
            return std::exchange(preemptions_, usage.ru_nivcsw) != usage.ru_nivcsw;
        });
    }

private:
    long preemptions_ = 0;
};

}  // namespace softhca::device
