// Binding, listening and address resolution.

#include <bit>

#include "daemon/cm/service.hpp"
#include "daemon/cm/subnet_paths.hpp"

namespace softhca::fabric::cm {
namespace {

PortTable::Holding holding_for(const Owner& owner, const device::cm::Binding& binding,
                               const Viewpoint& viewpoint) {
    PortTable::Holding holding{owner, binding};
    for (const device::Adapter& adapter : viewpoint.adapters()) {
        if (binding.guid == 0 || binding.guid == adapter.guid) {
            holding.adapters.push_back(adapter.guid);
        }
    }
    return holding;
}

}  // namespace

// The holder may have let go, or died, before the claim was made. So what it has to say comes
// first.
void Service::claim(Client& client, const device::cm::Claim& request) {
    const std::vector<Owner> rivals = try_claim(client, request);
    if (rivals.empty()) return;
    loop_.after({}, [=, this, connection = client.connection, process = client.process] {
        for (const Owner& rival : rivals) {
            if (rival.client != connection) server_.catch_up(rival.client);
        }
        const auto asker = clients_.find(connection);
        if (asker == clients_.end() || asker->second.process != process) return;
        const std::vector<Owner> holders = try_claim(asker->second, request);
        if (holders.empty()) return;
        // Unlike sockets, Linux's rdma_cm gives EADDRINUSE only between two specific addresses.
        const bool has_wildcard =
            request.binding.address.ip.is_unspecified() || ports_.holds_wildcard(holders.front());
        const int refusal = has_wildcard ? EADDRNOTAVAIL : EADDRINUSE;
        server_.send(connection, device::cm::Grant{.id = request.id, .refusal = refusal});
    });
}

std::vector<Owner> Service::try_claim(Client& client, const device::cm::Claim& request) {
    const auto answer = [&](device::cm::Grant grant) {
        grant.id = request.id;
        server_.send(client.connection, grant);
        return std::vector<Owner>();
    };
    const Viewpoint& viewpoint = client.viewpoint;
    device::cm::Grant grant{.binding = request.binding};
    auto& [ip, port] = grant.binding.address;

    const auto is_removed = [&](const device::Adapter& adapter) {
        return tap_.is_removed(*client.program, adapter);
    };

    if (!ip.is_unspecified()) {
        const device::Adapter* adapter = viewpoint.holder_of(ip);
        if (!adapter) return answer({.refusal = viewpoint.is_local(ip) ? ENODEV : EADDRNOTAVAIL});
        if (is_removed(*adapter)) return answer({.refusal = ENODEV});
        grant.binding.guid = adapter->guid;
        if (adapter->is_infiniband()) {
            if (const auto* own = subnet_.state().find(adapter->guid))
                start_route(grant.route, *own);
        }
    }
    if (request.resolves != 0) {
        const auto found = viewpoint.resolve(adapters_, ip, request.destination, is_removed);
        if (!found) return answer({.unreachable = EHOSTUNREACH});
        if (is_removed(*found->local)) return answer({.unreachable = ENODEV});
        if (found->remote != nullptr) switchboard_.add(*found->remote);
        grant.binding.guid = found->local->guid;
        grant.route = found->route;
        if (found->remote != nullptr && found->local->is_infiniband() &&
            !find_route(grant.route, subnet_.state(), found->local->guid, found->remote->guid)) {
            return answer({.unreachable = EHOSTUNREACH});
        }
        std::uint32_t mtu = links_.active_mtu(*found->local);
        if (found->remote != nullptr) mtu = std::min(mtu, found->remote->mtu);
        grant.route.mtu = static_cast<std::uint8_t>(std::countr_zero(mtu / 128));
        ip = found->source;
    }

    auto holding = holding_for({client.connection, request.id}, grant.binding, viewpoint);
    if (port == 0) port = holding.binding.address.port = ports_.free_port(holding).value_or(0);
    if (port == 0) return answer({.refusal = EADDRNOTAVAIL});
    if (std::vector<Owner> rivals = ports_.rivals(holding); !rivals.empty()) return rivals;
    if (request.resolves == 0 && request.binding.is_listening == 0)
        holding.may_listen_until = EventLoop::Clock::now() + std::chrono::seconds(1);
    ports_.put(std::move(holding));
    client.inheritance.erase(request.id);
    return answer(grant);
}

void Service::reclaim(Client& client, const device::cm::Reclaim& request) {
    if (request.holder == client.process) return take_back(client, request);
    after_roll_call(client, [this, request](Client& heir) {
        const auto is_parent = [&](const auto& entry) {
            return entry.second.process == request.holder;
        };
        if (std::ranges::none_of(clients_, is_parent)) return take_back(heir, request);
        heir.inheritance[request.id] = request;
    });
}

void Service::bequeath_ports(const Client& parent) {
    std::vector<std::pair<Client*, device::cm::Reclaim>> bequests;
    for (auto& [connection, heir] : clients_) {
        std::erase_if(heir.inheritance, [&, &heir = heir](const auto& entry) {
            if (entry.second.holder != parent.process) return false;
            if (ports_.holds({parent.connection, entry.first})) {
                bequests.emplace_back(&heir, entry.second);
            }
            return true;
        });
    }
    // The listener may have daemonised, and its heir be on its way.
    for (const transport::cm::ServicePort port : ports_.release_all(parent.connection)) {
        await_listener(port, std::chrono::milliseconds(250));
    }
    for (const auto& [heir, request] : bequests) take_back(*heir, request);
}

void Service::take_back(Client& client, const device::cm::Reclaim& request) {
    auto holding = holding_for({client.connection, request.id}, request.binding, client.viewpoint);
    const std::vector<Owner> rivals = ports_.rivals(holding);
    if (rivals.empty()) return ports_.put(std::move(holding));

    // Between two forks, a daemonising program has two heirs. The second waits for the first.
    if (rivals.front().id == request.id && request.holder != client.process) {
        const std::uint64_t holder = clients_.at(rivals.front().client).process;
        client.inheritance[request.id] = {request.id, holder, request.binding};
    } else if (request.binding.is_listening != 0) {
        server_.send(client.connection,
                     device::cm::Notice{request.id, device::cm::EventType::device_removal});
    }
}

void Service::await_listener(transport::cm::ServicePort port, std::chrono::milliseconds patience) {
    loop_.after(patience, [this, entry = awaited_.insert(port)] { awaited_.erase(entry); });
}

}  // namespace softhca::fabric::cm
