#pragma once

#include "daemon/cm/service.hpp"
#include "daemon/mad/service.hpp"
#include "daemon/members/fault_service.hpp"
#include "daemon/sysfs/refresher.hpp"

namespace softhca::daemon {

/// Does for a fabric what the kernel does for a hardware adapter. This class owns the daemon's
/// parts and connects them.
class Daemon {
public:
    Daemon(StateFolder folder, device::Clock clock, device::RandomSource random);

    /// Returns when the fabric is taken down, or soon after its last user has gone.
    void run(os::Descriptor first_client);

private:
    fabric::protocol::Description describe(Caller& caller,
                                           const fabric::protocol::Describe& request);
    fabric::protocol::Joined join(Caller& caller, const fabric::protocol::Join& request);
    bool is_needed() const;

    StateFolder folder_;
    EventLoop loop_;
    device::RandomSource random_;
    Adapters adapters_{loop_};
    Members members_{loop_, folder_, random_};
    Server server_{loop_,
                   os::listen_in(folder_.descriptor(), fabric::protocol::daemon_socket_name)};
    ChangeNotifier notifier_{folder_};
    Outages outages_{loop_, adapters_, folder_};
    MadCounters counters_{loop_, folder_.descriptor()};
    FaultService faults_{loop_, server_, notifier_, folder_};
    Subnet subnet_{loop_, adapters_, members_, notifier_, outages_, folder_};
    NetworkPorts ports_{loop_, server_, adapters_, outages_, counters_, folder_};
    SharedState shared_{loop_,  random_, folder_.descriptor(), server_, adapters_, counters_,
                        ports_, subnet_};
    cm::Service connection_manager_{shared_};
    mad::Service management_{shared_};
    SysfsRefresher sysfs_{loop_, folder_};
    bool is_stopped_ = false;
};

}  // namespace softhca::daemon
