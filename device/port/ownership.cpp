#include "device/port/ownership.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "fabric/ipc/daemon_client.hpp"
#include "fabric/ipc/port_protocol.hpp"
#include "os/sleep.hpp"

namespace softhca::device {
namespace {

/// A NIC can take many seconds to start and to negotiate its link.
constexpr std::chrono::seconds start_timeout{60};

}  // namespace

os::Descriptor lock_port(const fabric::FabricFolder& folder, const fabric::Adapter& adapter) {
    os::Descriptor file(
        os::check(openat(folder.state().get(), fabric::port_lock_name(adapter.guid).c_str(),
                         O_RDONLY | O_NOFOLLOW | O_CLOEXEC),
                  "cannot open the port's lock"));
    return flock(file.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(file) : os::Descriptor();
}

void start_keeper(const fabric::FabricFolder& folder, const fabric::Adapter& adapter,
                  os::Descriptor lock) try {
    fabric::DaemonConnection::to_new_keeper(folder, start_timeout)
        .call(fabric::protocol::KeepPort{adapter, folder.is_shared()}, lock.get());
} catch (const os::Error& error) {
    if (error.code() != EAGAIN) throw;
    throw os::Error(ENODEV, "the process that keeps the port of ", adapter.gids[1],
                    " ended as it started; try --exclusive to see why");
}

void await_owner(const fabric::FabricFolder& folder, const fabric::Adapter& adapter,
                 const std::function<void(os::Descriptor)>& take) {
    fabric::protocol::PortStatus status;
    fabric::DaemonClient client({folder}, [&](fabric::DaemonConnection& daemon) {
        status = daemon.call(fabric::protocol::UsePort{adapter});
    });
    const auto has_owner = [&] {
        client.connect();
        client.disconnect();  // only the handshake asks for the status
        if (status.has_owner != 0) return true;
        os::Descriptor lock = lock_port(folder, adapter);
        if (!lock) return false;
        take(std::move(lock));
        return adapter.is_exclusive != 0;  // a keeper has yet to report to the daemon
    };
    if (os::poll_until(has_owner, std::chrono::milliseconds(2), start_timeout)) return;
    throw os::Error(ETIMEDOUT, "the process that has the port of ", adapter.gids[1],
                    " does not answer: resume or kill it");
}

}  // namespace softhca::device
