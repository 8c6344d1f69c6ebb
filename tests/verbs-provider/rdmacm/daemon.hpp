// The daemon of the fabric that the test itself runs in.
#pragma once

#include <sys/socket.h>

#include <csignal>

#include "fabric/ipc/daemon_connection.hpp"
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {

inline fabric::DaemonConnection connect_to_daemon() {
    return fabric::DaemonConnection(fabric::FabricFolder(fabric::Settings::from_environment()));
}

inline pid_t running_daemon() {
    ucred daemon{};
    socklen_t size = sizeof daemon;
    os::check(getsockopt(connect_to_daemon().socket(), SOL_SOCKET, SO_PEERCRED, &daemon, &size),
              "");
    return daemon.pid;
}

inline void kill_running_daemon() {
    const fabric::DaemonConnection witness = connect_to_daemon();
    kill(running_daemon(), SIGKILL);
    ASSERT_TRUE(eventually([&] { return !witness.is_open(); }));
}

}  // namespace softhca::tests
