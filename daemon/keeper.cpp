#include "daemon/keeper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>

#include "device/engine/engine.hpp"

namespace softhca::fabric {
namespace {

/// Returns the reading end. Writers never wait for it.
os::Descriptor capture_standard_error() {
    std::array<int, 2> ends{};
    os::check(pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC), "cannot create a pipe");
    const os::Descriptor writer(ends[1]);
    dup2(writer.get(), STDERR_FILENO);
    return os::Descriptor(ends[0]);
}

}  // namespace

void keep_port(const os::Descriptor& starter, const char* fabric) {
    std::signal(SIGPIPE, SIG_IGN);
    pollfd readable{starter.get(), POLLIN, 0};
    poll(&readable, 1, -1);
    device::Message message;
    message.receive(starter.get());
    const auto request = message.as<device::protocol::KeepPort>();
    if (!request || !message.header().is_of_this_version()) {
        throw os::Error(EPROTO, "softhca-daemon is of another version than its library");
    }

    std::atomic<bool> is_dismissed = false;
    const auto dismiss = [&] {
        is_dismissed = true;
        is_dismissed.notify_one();
    };
    os::ReadMostlyLock tables;
    device::PortState state;
    // With no device in its view, it does not itself keep the adapter in use.
    device::Engine engine({.folder = fabric, .shared = request->is_fabric_shared != 0}, {}, tables);
    engine.open(request->adapter, state,
                {message.take_attachment(), capture_standard_error(), dismiss});
    device::Message::send(starter.get(), device::protocol::PortStatus{});
    is_dismissed.wait(false);
}

}  // namespace softhca::fabric
