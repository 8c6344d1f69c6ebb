#include "device/port/ownership.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include "fabric/ipc/daemon_connection.hpp"
#include "fabric/ipc/port_protocol.hpp"

namespace softhca::device {
namespace {

/// A NIC can take many seconds to start and to negotiate its link.
constexpr std::chrono::seconds port_patience{60};

}  // namespace

os::Descriptor lock_port(const FabricFolder& folder, const Adapter& adapter) {
    os::Descriptor file(os::check(openat(folder.state().get(), port_lock_name(adapter.guid).c_str(),
                                         O_RDONLY | O_NOFOLLOW | O_CLOEXEC),
                                  "cannot open the port's lock"));
    return flock(file.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(file) : os::Descriptor();
}

void start_keeper(const FabricFolder& folder, const Adapter& adapter, os::Descriptor lock) try {
    DaemonConnection::to_new_keeper(folder, port_patience)
        .call(protocol::KeepPort{adapter, folder.is_shared()}, lock.get());
} catch (const os::Error& error) {
    if (error.code() != EAGAIN) throw;
    throw os::Error(ENODEV, "the process that keeps the port of ", adapter.gids[1],
                    " ended as it started; try --exclusive to see why");
}

void await_owner(const FabricFolder& folder, const Adapter& adapter,
                 const std::function<void(os::Descriptor)>& take) {
    using std::chrono::steady_clock;
    const auto ask = [&] { return DaemonConnection(folder).call(protocol::UsePort{adapter}); };
    const auto deadline = steady_clock::now() + port_patience;
    while (with_retries(ask).has_owner == 0) {
        if (os::Descriptor lock = lock_port(folder, adapter)) {
            take(std::move(lock));
            if (adapter.is_exclusive != 0) return;  // a keeper's report is still on its way
        }
        if (steady_clock::now() > deadline) {
            throw os::Error(ETIMEDOUT, "the process that has the port of ", adapter.gids[1],
                            " does not answer: resume or kill it");
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
}

}  // namespace softhca::device
