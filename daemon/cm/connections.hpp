#pragma once

#include "daemon/cm/bindings.hpp"

namespace softhca::daemon::cm {

/// Maps the clients' rdma_cm ids to the agents' connections. It passes the clients' commands to the
/// agents, and the agents' events to the clients.
class Connections {
public:
    Connections(const SharedState& shared, Clients& clients, ReconnectGrace& grace,
                AgentTable& agents, Bindings& bindings)
        : shared_(shared), clients_(clients), grace_(grace), agents_(agents), bindings_(bindings) {}

    void connect(Client& client, const fabric::cm::Connect& request);
    void execute(Client& client, const fabric::cm::CmCommand& request);
    void resume(Client& client, const fabric::cm::Resume& request);
    /// Closes the connections of a client that has gone. Call Bindings::release_all first.
    void release_all(Client& parent);

    void handle_event(std::uint64_t guid, const transport::cm::Event& event);
    /// The program that would get this request, or null.
    ProgramFilter* listening_program(std::uint64_t guid, const transport::cm::Event& event);

private:
    void add_end(Client& client, fabric::cm::Serial id, ConnectionEnd end);
    void remove_end(Client& client, fabric::cm::Serial id);
    /// Returns false if the request is to be rejected.
    bool handle_request(ConnectionEnd end, const transport::cm::Event& event);
    void deliver(ConnectionEnd end, fabric::cm::ConnectRequest request, const CmIdKey& listener);
    /// On InfiniBand, finds the LIDs and the P_Key. Returns false if there is no path back.
    bool complete_route_of(fabric::cm::ConnectRequest& request) const;
    void notify(ConnectionEnd end, fabric::cm::CmEvent event);

    const SharedState& shared_;
    Clients& clients_;
    ReconnectGrace& grace_;
    AgentTable& agents_;
    Bindings& bindings_;
    std::map<ConnectionEnd, CmIdKey> owners_;
    /// It starts from the uptime in nanoseconds, and so beyond the serials of any earlier daemon.
    fabric::cm::Serial last_serial_ =
        fabric::cm::passive_serial_bit | shared_.loop.now().time_since_epoch().count();
};

}  // namespace softhca::daemon::cm
