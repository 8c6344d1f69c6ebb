#pragma once

#include "daemon/cm/connections.hpp"

namespace softhca::daemon::cm {

/// The daemon's part of rdma_cm. It keeps the clients, and dispatches their messages to Bindings
/// and Connections.
class Service {
public:
    explicit Service(const SharedState& shared);

private:
    /// Whether a message waits until the ReconnectGrace is over.
    enum class When { at_once, after_grace };

    /// Has `handler(client, body)` called for each message of this type.
    template <typename Body>
    void on_message(When when, auto handler);
    fabric::cm::Attached attach(Caller& caller, const fabric::cm::Attach& request);
    void detach(int connection);
    Client& client_at(int connection);

    const SharedState& shared_;
    Clients clients_;
    AgentTable agents_{shared_, std::bind_front(&Connections::handle_event, &connections_),
                       std::bind_front(&Connections::listening_program, &connections_)};
    ReconnectGrace grace_{shared_.loop, shared_.folder, [this] { agents_.run(); }};
    Bindings bindings_{shared_, clients_, grace_, agents_};
    Connections connections_{shared_, clients_, grace_, agents_, bindings_};
};

}  // namespace softhca::daemon::cm
