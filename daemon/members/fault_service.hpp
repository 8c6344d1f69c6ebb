#pragma once

#include "daemon/core/event_loop.hpp"
#include "daemon/core/server.hpp"
#include "daemon/core/state_folder.hpp"
#include "daemon/herald.hpp"

namespace softhca::fabric {

/// Keeps the list of faults that `softhca fault` sets. The members apply them.
class FaultService {
public:
    FaultService(EventLoop& loop, Server& server, Herald& herald, const StateFolder& folder);

    /// Is called once the list has changed, before the members hear of it; and when a fault in it
    /// begins or ends.
    void on_change(std::function<void()> handler) { change_handler_ = std::move(handler); }

private:
    device::protocol::FaultsChanged add(const device::protocol::AddFaults& request);
    device::protocol::FaultsChanged clear(const device::protocol::ClearFaults& request);
    void review();
    void review_at(transport::Time when);

    EventLoop& loop_;
    Herald& herald_;
    const StateFolder& folder_;
    std::function<void()> change_handler_;
    std::uint32_t last_id_ = 0;
    transport::Time next_review_ = transport::never;
};

}  // namespace softhca::fabric
