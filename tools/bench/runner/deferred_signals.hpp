#pragma once

#include <sys/signalfd.h>

#include <csignal>
#include <stdexcept>

#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace softhca::bench {

struct Interrupted : std::runtime_error {
    Interrupted() : std::runtime_error("interrupted") {}
};

/// Holds back the signals that would end this process, until whatever was made after it is gone.
class DeferredSignals {
public:
    DeferredSignals() {
        sigset_t ending;
        sigemptyset(&ending);
        for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM}) {
            struct sigaction action {};
            sigaction(number, nullptr, &action);
            if (action.sa_handler != SIG_IGN) sigaddset(&ending, number);  // as under nohup
        }
        pending_ =
            os::Descriptor(os::check(signalfd(-1, &ending, SFD_CLOEXEC), "cannot catch signals"));
        sigprocmask(SIG_BLOCK, &ending, &before_);
    }
    DeferredSignals(const DeferredSignals&) = delete;
    ~DeferredSignals() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

    /// Readable once one has come.
    int descriptor() const { return pending_.get(); }

private:
    sigset_t before_{};
    os::Descriptor pending_;
};

}  // namespace softhca::bench
