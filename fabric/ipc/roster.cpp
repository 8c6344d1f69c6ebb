#include "fabric/ipc/roster.hpp"

#include <sys/stat.h>

#include "fabric/ipc/daemon_connection.hpp"

namespace softhca::device {

std::vector<RosterEntry> read_roster(const Settings& settings, const os::Descriptor& state_folder) {
    struct stat network {};
    os::check(stat("/proc/thread-self/ns/net", &network), "cannot identify the network namespace");
    return with_retries([&]() -> std::vector<RosterEntry> {
        // While this is open the daemon stays, so the connection below starts none.
        const os::Descriptor visit = os::connect_in(state_folder, protocol::daemon_socket_name);
        if (!visit || !FabricFolder::exists(settings)) return {};
        const auto roster =
            DaemonConnection(FabricFolder(settings)).call(protocol::CallRoll{network.st_ino});
        return {roster.adapters.items().begin(), roster.adapters.items().end()};
    });
}

}  // namespace softhca::device
