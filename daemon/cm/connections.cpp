#include "daemon/cm/connections.hpp"

#include <bit>

#include "daemon/cm/subnet_paths.hpp"
#include "daemon/cm/translation.hpp"

namespace softhca::daemon::cm {

using fabric::cm::CmEvent;
using fabric::cm::EventType;
using transport::cm::EventKind;

void Connections::connect(Client& client, const fabric::cm::Connect& request) {
    const fabric::cm::Route& route = request.route;
    Agent* agent = agents_.agent(request.binding.guid);
    const bool is_of_one_family =
        route.local_gid.is_v4() == route.remote_gid.is_v4() &&
        request.binding.address.ip.is_v4() == route.destination.ip.is_v4();
    if (agent == nullptr || !is_of_one_family) {
        return shared_.server.send(client.connection,
                                   CmEvent{request.id, EventType::unreachable, -EINVAL});
    }
    const auto now = shared_.loop.now();
    const transport::cm::CommunicationId id =
        request.params.qp_kind == fabric::cm::QpKind::ud
            ? agent->resolve(route.local_gid, route.remote_gid, sidr_req_for(request), now)
            : agent->connect(req_for(request), now);
    add_end(client, request.id, {request.binding.guid, id});
}

// If the agent refuses a command, the connection has ended meanwhile, and the client gets an event
// for that.
void Connections::execute(Client& client, const fabric::cm::CmCommand& request) {
    using Action = fabric::cm::CmCommand::Action;
    client.unanswered_requests.erase(request.id);
    if (request.action == Action::release) {
        bindings_.release(client, request.id);
        return remove_end(client, request.id);
    }
    const auto found = client.ends.find(request.id);
    if (found == client.ends.end()) return;
    const ConnectionEnd end = found->second;
    Agent* agent = agents_.agent(end.guid);
    if (agent == nullptr) return;

    const auto now = shared_.loop.now();
    const fabric::cm::ConnParam& params = request.params;
    switch (request.action) {
    case Action::accept:
        params.qp_kind == fabric::cm::QpKind::ud ? agent->accept(end.id, sidr_rep_for(params), now)
                                                 : agent->accept(end.id, rep_for(params), now);
        break;
    case Action::confirm:
        if (agent->confirm(end.id)) notify(end, {.type = EventType::established});
        break;
    case Action::reject: agent->reject(end.id, params.private_data(), now, request.reason); break;
    case Action::establish: agent->establish(end.id); break;
    case Action::disconnect: agent->disconnect(end.id, now); break;
    default: break;
    }
}

void Connections::resume(Client& client, const fabric::cm::Resume& request) {
    const transport::cm::Record record = record_in(request.saved);
    Agent* agent = agents_.agent(request.guid);
    const bool is_of_one_family = record.local_address.is_v4() == record.remote_address.is_v4();
    if (agent == nullptr || !is_of_one_family || !agent->adopt(record)) {
        return shared_.server.send(client.connection,
                                   CmEvent{request.id, EventType::unreachable, -EINVAL});
    }
    add_end(client, request.id, {request.guid, record.local_id});

    // A peer in this fabric that has not resumed its end in time has died.
    if (agents_.adapter(request.guid).is_beyond_port(record.remote_address)) return;
    grace_.defer(client.connection, [this, record, guid = request.guid] {
        const Agent* peer = agents_.agent(record.remote_guid);
        const auto peer_record = peer != nullptr ? peer->record(record.remote_id) : std::nullopt;
        if (peer_record && peer_record->remote_id == record.local_id) return;
        if (Agent* own = agents_.agent(guid)) own->disconnect(record.local_id, shared_.loop.now());
    });
}

void Connections::add_end(Client& client, fabric::cm::Serial id, ConnectionEnd end) {
    remove_end(client, id);
    client.ends[id] = end;
    owners_[end] = {client.connection, id};
    agents_.attribution().assign(end, client.program);
}

void Connections::remove_end(Client& client, fabric::cm::Serial id) {
    const auto removed = client.ends.extract(id);
    if (!removed) return;
    owners_.erase(removed.mapped());
    agents_.release(removed.mapped());
}

void Connections::handle_event(std::uint64_t guid, const transport::cm::Event& event) {
    const ConnectionEnd end{guid, event.id};
    if (event.kind == EventKind::request || event.kind == EventKind::sidr_request) {
        if (!handle_request(end, event)) agents_.agent(guid)->reject_no_listener(end.id);
        return;
    }
    notify(end, cm_event_from(event));
    // The DREP goes at once, so that the peer does not wait for our client's rdma_disconnect.
    if (event.kind == EventKind::disconnected)
        agents_.agent(guid)->disconnect(event.id, shared_.loop.now());
}

bool Connections::handle_request(ConnectionEnd end, const transport::cm::Event& event) {
    std::optional<fabric::cm::ConnectRequest> request = request_from(end.guid, event);
    if (!request || !complete_route_of(*request)) return false;
    Agent& agent = *agents_.agent(end.guid);
    const auto listener = bindings_.listener(request->binding);
    if (!listener) {
        // If a listener is about to appear, the peer's retry will find it.
        if (bindings_.expects_listener(request->binding)) return agent.drop_request(end.id);
        return false;
    }

    // Anybody on the network can send requests, and each one costs memory until it has timed out.
    constexpr std::size_t max_closing_connections = 32768;
    if (agents_.adapter(end.guid).is_beyond_port(event.remote_address) &&
        (agent.size() > owners_.size() + max_closing_connections ||
         shared_.server.is_backlogged(listener->client))) {
        return agent.drop_request(end.id);
    }
    deliver(end, *request, *listener);
    return true;
}

void Connections::deliver(ConnectionEnd end, fabric::cm::ConnectRequest request,
                          const CmIdKey& listener) {
    Client& client = clients_.at(listener.client);
    request.id = ++last_serial_;
    request.listener = listener.id;
    add_end(client, request.id, end);
    client.unanswered_requests.emplace(request.id, request);
    shared_.server.send(listener.client, request);
}

void Connections::release_all(Client& parent) {
    // On Linux a parent and its child share one queue of requests, so none is lost when the parent
    // exits.
    for (const auto& [id, request] : parent.unanswered_requests) {
        if (const auto child = bindings_.listener(request.binding))
            deliver(parent.ends.extract(id).mapped(), request, *child);
    }
    while (!parent.ends.empty()) remove_end(parent, parent.ends.begin()->first);
}

bool Connections::complete_route_of(fabric::cm::ConnectRequest& request) const {
    fabric::cm::Route& route = request.route;
    if (!agents_.adapter(request.binding.guid).is_infiniband()) {
        route.pkey = transport::default_pkey;
        return true;
    }
    const fabric::EndPort* local = shared_.subnet.state().find(request.binding.guid);
    const fabric::EndPort* remote = port_with_gid(shared_.subnet.state(), route.remote_gid);
    return local && remote && complete_route(route, *local, *remote, route.pkey);
}

ProgramFilter* Connections::listening_program(std::uint64_t guid,
                                              const transport::cm::Event& event) {
    const std::optional<fabric::cm::ConnectRequest> request = request_from(guid, event);
    const auto listener = request ? bindings_.listener(request->binding) : std::nullopt;
    return listener ? clients_.at(listener->client).program.get() : nullptr;
}

void Connections::notify(ConnectionEnd end, CmEvent event) {
    const auto owner = owners_.find(end);
    if (owner == owners_.end()) return;
    event.id = owner->second.id;
    event.is_peer_port_down = agents_.attribution().has_met_port_down(end);
    clients_.at(owner->second.client).unanswered_requests.erase(event.id);
    if (const auto record = agents_.agent(end.guid)->record(end.id)) {
        event.saved = std::bit_cast<fabric::cm::SavedConnection>(*record);
    }
    shared_.server.send(owner->second.client, event);
}

}  // namespace softhca::daemon::cm
