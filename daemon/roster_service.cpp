#include "daemon/roster_service.hpp"

#include <set>

#include "daemon/adapters/addressing.hpp"
#include "fabric/ipc/roster.hpp"

namespace softhca::fabric {

RosterService::RosterService(Server& server, const Adapters& adapters) {
    using device::protocol::CallRoll;
    server.serve<CallRoll>([&adapters](const Caller&, CallRoll request) {
        device::protocol::Roster roster;
        std::set<std::uint64_t> listed;
        adapters.find([&](const device::Adapter& adapter) {
            if (listed.insert(adapter.guid).second) {
                const bool is_foreign =
                    is_default(adapter) && adapter.guid != default_guid(request.network_namespace);
                roster.adapters.add({adapter.guid, adapter.gids[1], adapter.gids[0], adapter.link,
                                     adapter.link_layer, is_default(adapter), is_foreign});
            }
            return false;
        });
        return roster;
    });
}

}  // namespace softhca::fabric
