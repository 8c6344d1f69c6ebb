#pragma once

#include "daemon/core/event_loop.hpp"
#include "daemon/core/server.hpp"
#include "daemon/core/state_folder.hpp"
#include "daemon/members/change_notifier.hpp"

namespace softhca::daemon {

/// Keeps the list of faults that `softhca fault` sets. The members apply them.
class FaultService {
public:
    FaultService(EventLoop& loop, Server& server, ChangeNotifier& notifier,
                 const StateFolder& folder);

    /// The handler is called when the list has changed, before the members are notified. It is also
    /// called when a fault in the list begins or ends.
    void on_change(std::function<void()> handler) { change_handler_ = std::move(handler); }

private:
    fabric::protocol::FaultsChanged add(const fabric::protocol::AddFaults& request);
    fabric::protocol::FaultsChanged clear(const fabric::protocol::ClearFaults& request);
    void apply();
    void on_timer();

    EventLoop& loop_;
    ChangeNotifier& notifier_;
    const StateFolder& folder_;
    std::function<void()> change_handler_;
    std::uint32_t last_id_ = 0;
    Timer timer_{loop_, [this] { on_timer(); }};  ///< for the next start or end of a fault
};

}  // namespace softhca::daemon
