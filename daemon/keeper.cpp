#include "daemon/keeper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>

#include "device/engine/engine.hpp"

namespace softhca::daemon {
namespace {

/// Redirects standard error to a non-blocking pipe, and returns the pipe's reading end.
os::Descriptor capture_standard_error() {
    os::Pipe ends = os::make_pipe(O_NONBLOCK);
    dup2(ends.writer.get(), STDERR_FILENO);
    return std::move(ends.reader);
}

}  // namespace

void keep_port(const os::Descriptor& starter, const char* fabric) {
    std::signal(SIGPIPE, SIG_IGN);
    pollfd readable{starter.get(), POLLIN, 0};
    poll(&readable, 1, -1);
    fabric::DaemonMessage message;
    message.receive(starter.get());
    const auto request = message.as<fabric::protocol::KeepPort>();
    if (!request || !message.header().is_of_this_version()) {
        throw os::Error(EPROTO, "softhca-daemon is of another version than its library");
    }

    std::atomic<bool> is_released = false;
    const auto release = [&] {
        is_released = true;
        is_released.notify_one();
    };
    os::ReadMostlyLock object_lock;
    device::PortState state;
    // The engine has no devices of its own, so it does not keep the adapter in use.
    device::Engine engine({.folder = fabric, .shared = request->is_fabric_shared != 0}, {},
                          object_lock);
    engine.open(request->adapter, state,
                {message.take_attachment(), capture_standard_error(), release});
    fabric::DaemonMessage::send(starter.get(), fabric::protocol::PortStatus{});
    is_released.wait(false);
}

}  // namespace softhca::daemon
