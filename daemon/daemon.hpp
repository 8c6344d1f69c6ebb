#pragma once

#include "daemon/adapters/adapters.hpp"
#include "daemon/adapters/outages.hpp"
#include "daemon/cm/service.hpp"
#include "daemon/core/event_loop.hpp"
#include "daemon/core/server.hpp"
#include "daemon/core/state_folder.hpp"
#include "daemon/herald.hpp"
#include "daemon/mad/service.hpp"
#include "daemon/members/fault_service.hpp"
#include "daemon/members/members.hpp"
#include "daemon/roster_service.hpp"
#include "daemon/subnet/subnet.hpp"
#include "daemon/sysfs/refresher.hpp"

namespace softhca::fabric {

/// Does for a fabric what the kernel does for a hardware adapter: joins the services to the server.
class Daemon {
public:
    explicit Daemon(StateFolder folder);

    /// Returns when the fabric is taken down, or soon after its last user has gone.
    void run(os::Descriptor first_client);

private:
    device::protocol::Description describe(Caller& caller,
                                           const device::protocol::Describe& request);
    device::protocol::Welcome join(Caller& caller, const device::protocol::Join& request);
    bool is_needed() const;

    StateFolder folder_;
    EventLoop loop_;
    Adapters adapters_;
    Members members_;
    Server server_;
    RosterService roster_{server_, adapters_};
    Herald herald_;
    Outages outages_{adapters_, folder_};
    FaultService faults_;
    Subnet subnet_;
    Ports ports_;
    cm::Service connection_manager_;
    mad::Service management_;
    SysfsRefresher sysfs_{loop_, folder_};
    bool is_stopped_ = false;
};

}  // namespace softhca::fabric
