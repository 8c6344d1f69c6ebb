#pragma once

#include <csignal>
#include <stdexcept>

#include "tools/common/signals.hpp"

namespace softhca::bench {

struct Interrupted : std::runtime_error {
    Interrupted() : std::runtime_error("interrupted") {}
};

/// Blocks the signals that would end this process, so that objects created later are cleaned up
/// first.
class DeferredSignals {
public:
    DeferredSignals() {
        sigset_t ending = common::signal_set({});
        for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM}) {
            struct sigaction action {};
            sigaction(number, nullptr, &action);
            // A signal that is ignored, as SIGHUP is under nohup, must not interrupt the run.
            if (action.sa_handler != SIG_IGN) sigaddset(&ending, number);
        }
        pending_ = common::signal_descriptor(ending);
        sigprocmask(SIG_BLOCK, &ending, &before_);
    }
    DeferredSignals(const DeferredSignals&) = delete;
    ~DeferredSignals() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

    /// The descriptor is readable once one of the signals is pending.
    int descriptor() const { return pending_.get(); }

private:
    sigset_t before_{};
    os::Descriptor pending_;
};

}  // namespace softhca::bench
