#pragma once

#include "device/cm/daemon_session.hpp"
#include "os/sleep.hpp"

namespace softhca::device::cm {

/// For --chaos: holds up a step of connecting, so that the peer's first message comes before it.
class ChaosPause {
public:
    ChaosPause(fabric::Chaos& chaos, fabric::Freedom freedom)
        : choices_(chaos.choices()), freedom_(freedom) {}

    /// It releases the lock while it sleeps.
    void operator()() REQUIRES(cm_mutex) {
        using namespace std::chrono_literals;
        // Later pauses are rare, so that a test with thousands of connections still ends.
        constexpr unsigned first_connections = 16;
        if (!choices_.takes(freedom_, connections_++ < first_connections ? 0.875 : 0.125)) return;
        const Unlocked unlocked;
        os::sleep_briefly(choices_.time(freedom_, 5ms, 30ms));
    }

private:
    fabric::ChaosChoices& choices_;
    const fabric::Freedom freedom_;
    unsigned connections_ = 0;
};

}  // namespace softhca::device::cm
