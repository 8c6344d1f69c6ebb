// Between the clients' ids and the agents' connections.

#include "daemon/cm/service.hpp"
#include "daemon/cm/subnet_paths.hpp"
#include "daemon/cm/translation.hpp"

namespace softhca::fabric::cm {

using device::cm::EventType;
using device::cm::Notice;
using transport::cm::EventKind;

void Service::connect(Client& client, const device::cm::Connect& request) {
    const device::cm::Route& route = request.route;
    Switchboard::Agent* agent = switchboard_.agent(request.binding.guid);
    const bool is_of_one_family =
        route.local_gid.is_v4() == route.remote_gid.is_v4() &&
        request.binding.address.ip.is_v4() == route.destination.ip.is_v4();
    if (agent == nullptr || !is_of_one_family) {
        return server_.send(client.connection, Notice{request.id, EventType::unreachable, -EINVAL});
    }
    const auto now = EventLoop::Clock::now();
    const transport::cm::CommunicationId id =
        request.offer.qp_kind == device::cm::QpKind::ud
            ? agent->resolve(route.local_gid, route.remote_gid, sidr_req_for(request), now)
            : agent->connect(req_for(request), now);
    add_end(client, request.id, {request.binding.guid, id});
}

// A step that the agent refuses has crossed news of the connection's end, which the client will
// get.
void Service::step(Client& client, const device::cm::Step& request) {
    using Verb = device::cm::Step::Action;
    client.unanswered_requests.erase(request.id);
    if (request.action == Verb::release) {
        const auto port = ports_.release({client.connection, request.id});
        // perftest listens twice, and its client crashes if it comes in between. Only hardware's
        // slow set-up hides that.
        if (port && !client.ends.empty()) await_listener(*port, std::chrono::seconds(3));
        client.inheritance.erase(request.id);
        return remove_end(client, request.id);
    }
    const auto found = client.ends.find(request.id);
    if (found == client.ends.end()) return;
    const End end = found->second;
    Switchboard::Agent* agent = switchboard_.agent(end.guid);
    if (agent == nullptr) return;

    const auto now = EventLoop::Clock::now();
    const device::cm::Offer& offer = request.offer;
    switch (request.action) {
    case Verb::accept:
        offer.qp_kind == device::cm::QpKind::ud ? agent->accept(end.id, sidr_rep_for(offer), now)
                                                : agent->accept(end.id, rep_for(offer), now);
        break;
    case Verb::confirm:
        if (agent->confirm(end.id)) notify(end, {.type = EventType::established});
        break;
    case Verb::reject: agent->reject(end.id, offer.private_data(), now, request.reason); break;
    case Verb::establish: agent->establish(end.id); break;
    case Verb::disconnect: agent->disconnect(end.id, now); break;
    default: break;
    }
}

void Service::resume(Client& client, const device::cm::Resume& request) {
    const transport::cm::Record record = record_in(request.keepsake);
    Switchboard::Agent* agent = switchboard_.agent(request.guid);
    const bool is_of_one_family = record.local_address.is_v4() == record.remote_address.is_v4();
    if (agent == nullptr || !is_of_one_family || !agent->adopt(record)) {
        return server_.send(client.connection, Notice{request.id, EventType::unreachable, -EINVAL});
    }
    add_end(client, request.id, {request.guid, record.local_id});

    if (switchboard_.is_beyond_port(request.guid, record.remote_address)) return;
    after_roll_call(client, [this, record, guid = request.guid](Client&) {
        const Switchboard::Agent* peer = switchboard_.agent(record.remote_guid);
        const auto mirror = peer != nullptr ? peer->record(record.remote_id) : std::nullopt;
        if (mirror && mirror->remote_id == record.local_id) return;
        if (Switchboard::Agent* own = switchboard_.agent(guid)) {
            own->disconnect(record.local_id, EventLoop::Clock::now());
        }
    });
}

void Service::add_end(Client& client, device::cm::Serial id, End end) {
    remove_end(client, id);
    client.ends[id] = end;
    owners_[end] = {client.connection, id};
    attribution_.assign(end, client.program);
}

void Service::remove_end(Client& client, device::cm::Serial id) {
    const auto removed = client.ends.extract(id);
    if (!removed) return;
    const End end = removed.mapped();
    owners_.erase(end);
    switchboard_.release(end);
}

void Service::report(std::uint64_t guid, const transport::cm::Event& event) {
    const End end{guid, event.id};
    if (event.kind == EventKind::request || event.kind == EventKind::sidr_request) {
        return report_request(end, event);
    }
    notify(end, notice_from(event));
    // The peer need not wait until our client has heard, and has called rdma_disconnect too.
    if (event.kind == EventKind::disconnected) {
        switchboard_.agent(guid)->disconnect(event.id, EventLoop::Clock::now());
    }
}

void Service::report_request(End end, const transport::cm::Event& event) {
    std::optional<device::cm::Request> request = request_from(end.guid, event);
    if (request && complete_route_of(*request)) {
        const auto& [ip, port] = request->binding.address;
        const bool is_from_network = switchboard_.is_beyond_port(end.guid, event.remote_address);
        if (const auto listener = listener_for(*request)) {
            // Anybody on the network can send these, and each costs memory for a while.
            constexpr std::size_t most_lingering = 32768;
            Switchboard::Agent& agent = *switchboard_.agent(end.guid);
            if (is_from_network && (agent.size() > owners_.size() + most_lingering ||
                                    server_.is_far_behind(listener->client))) {
                agent.postpone(end.id);
                return;
            }
            return deliver(end, *request, *listener);
        }
        const transport::cm::ServicePort wanted{request->binding.space, port};
        if (awaited_.contains(wanted) ||
            ports_.expects_listener(end.guid, wanted, ip, EventLoop::Clock::now())) {
            switchboard_.agent(end.guid)->postpone(end.id);  // until its sender tries again
            return;
        }
    }
    switchboard_.agent(end.guid)->refuse(end.id);
}

std::optional<Owner> Service::listener_for(const device::cm::Request& request) const {
    const device::cm::Binding& binding = request.binding;
    return ports_.listener(binding.guid, {binding.space, binding.address.port}, binding.address.ip);
}

void Service::deliver(End end, device::cm::Request request, const Owner& listener) {
    Client& client = clients_.at(listener.client);
    request.id = ++last_serial_;
    request.listener = listener.id;
    add_end(client, request.id, end);
    client.unanswered_requests.emplace(request.id, request);
    server_.send(listener.client, request);
}

// On Linux a parent and its child share one queue of requests, so none is lost as the parent exits.
void Service::bequeath_requests(Client& parent) {
    for (const auto& [id, request] : parent.unanswered_requests) {
        if (const auto heir = listener_for(request))
            deliver(parent.ends.extract(id).mapped(), request, *heir);
    }
}

bool Service::complete_route_of(device::cm::Request& request) const {
    device::cm::Route& route = request.route;
    if (!switchboard_.is_infiniband(request.binding.guid)) {
        route.pkey = transport::default_pkey;
        return true;
    }
    const device::EndPort* local = subnet_.state().find(request.binding.guid);
    const device::EndPort* remote = port_with_gid(subnet_.state(), route.remote_gid);
    return local && remote && complete_route(route, *local, *remote, route.pkey);
}

Program* Service::listening_program(std::uint64_t guid, const transport::cm::Event& event) {
    const std::optional<device::cm::Request> request = request_from(guid, event);
    const auto listener = request ? listener_for(*request) : std::nullopt;
    return listener ? clients_.at(listener->client).program.get() : nullptr;
}

void Service::notify(End end, Notice notice) {
    const auto owner = owners_.find(end);
    if (owner == owners_.end()) return;
    notice.id = owner->second.id;
    notice.is_peer_port_down = attribution_.has_met_port_down(end);
    clients_.at(owner->second.client).unanswered_requests.erase(notice.id);
    if (const auto record = switchboard_.agent(end.guid)->record(end.id)) {
        notice.keepsake = keepsake_of(*record);
    }
    server_.send(owner->second.client, notice);
}

}  // namespace softhca::fabric::cm
