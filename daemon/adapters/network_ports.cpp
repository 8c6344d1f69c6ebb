#include "daemon/adapters/network_ports.hpp"

#include <fcntl.h>

#include "transport/mad/header.hpp"

namespace softhca::daemon {

namespace protocol = fabric::protocol;

namespace {

/// A keeper stays long enough to send the last frames of a program that has gone, such as its
/// DREQs. It stays no longer, since the next program may want the same address on another fabric.
constexpr std::chrono::milliseconds keeper_idle_timeout{200};

}  // namespace

NetworkPorts::NetworkPorts(EventLoop& loop, Server& server, Adapters& adapters, Outages& outages,
                           MadCounters& counters, const StateFolder& folder)
    : loop_(loop),
      server_(server),
      adapters_(adapters),
      outages_(outages),
      counters_(counters),
      folder_(folder) {
    server_.on_request<protocol::UsePort>(std::bind_front(&NetworkPorts::add_user, this));
    server_.on_close([this](int connection) { remove_user(connection); });
    server_.on_message<PortStatus>(std::bind_front(&NetworkPorts::set_status, this));
    server_.on_message<protocol::GroupChange>(std::bind_front(&NetworkPorts::change_group, this));
    server_.on_message<protocol::GroupChanged>([this](int, const protocol::GroupChanged& done) {
        const auto requester = static_cast<int>(done.client);
        if (users_.contains(requester)) server_.send(requester, done);
    });
    server_.on_message<protocol::ManagementFrame>([this](int connection, const auto& frame) {
        receive(user(connection).adapter, frame.bytes.items());
    });
    server_.on_message<protocol::PortWarning>([this](int keeper, const auto& warning) {
        for (const auto& [connection, one] : users_) {
            const bool is_its_user = !one.is_keeper && one.adapter == user(keeper).adapter;
            if (is_its_user) server_.send_or_drop(connection, warning);
        }
    });
    adapters_.on_release([this] { release_idle_keepers(); });
}

void NetworkPorts::receive(const fabric::Adapter& adapter, transport::Bytes bytes) {
    using namespace transport::mad;
    transport::Frame frame;
    const bool is_valid = parse_frame(bytes, frame) == transport::ParseResult::valid;
    const auto datagram = is_valid ? unwrap(frame) : std::nullopt;
    if (!datagram) return counters_.count(adapter, fabric::Counter::malformed);
    const bool is_cm = Header::of(datagram->mad).management_class == Class::communication;
    (is_cm ? cm_frame_handler_ : other_frame_handler_)(adapter, *datagram, bytes);
}

void NetworkPorts::transmit(std::uint64_t guid, transport::Bytes frame) {
    const PortOwner* owner = owner_of(guid);
    if (owner != nullptr)
        server_.send_or_drop(owner->connection, protocol::ManagementFrame::of(frame));
}

std::uint32_t NetworkPorts::active_mtu(const fabric::Adapter& adapter) const {
    const PortOwner* owner = adapter.has_port() ? owner_of(adapter.guid) : nullptr;
    return owner != nullptr ? std::min(adapter.mtu, owner->status.path_mtu) : adapter.mtu;
}

NetworkPorts::PortStatus NetworkPorts::add_user(const Caller& caller,
                                                const protocol::UsePort& request) {
    if (users_.contains(caller.connection)) throw os::Error(EISCONN, "this client has a port");
    const fabric::Adapter& adapter = request.adapter;
    // The daemon creates the lock file, so that all users can open it whatever the first one's
    // umask.
    const std::string lock = fabric::port_lock_name(adapter.guid);
    const os::Descriptor made(os::check(openat(folder_.descriptor().get(), lock.c_str(),
                                               O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0444),
                                        "cannot create the port's lock"));

    const PortOwner* owner = owner_of(adapter.guid);
    const bool has_same_options = owner != nullptr && user(owner->connection).adapter == adapter;
    const PortStatus status = has_same_options ? owner->status : PortStatus{};
    if (owner != nullptr && !has_same_options && user(owner->connection).is_keeper) {
        release_keeper(owner->connection);  // it still has the options of earlier users
    }
    release_idle_keepers();
    users_[caller.connection] = {adapter, request.is_keeper != 0};
    return status;
}

void NetworkPorts::remove_user(int connection) {
    if (!users_.contains(connection)) return;
    const std::uint64_t guid = user(connection).adapter.guid;
    for (const auto& group : std::set(user(connection).groups)) change_group(connection, {group});
    users_.erase(connection);
    const PortOwner* owner = owner_of(guid);
    if (owner == nullptr || owner->connection != connection) return;
    outages_.update_link(guid, 0, false);
    owners_.erase(guid);
    broadcast(guid, {});
}

NetworkPorts::User& NetworkPorts::user(int connection) {
    const auto found = users_.find(connection);
    if (found == users_.end()) throw os::Error(ENOTCONN, "name the port first");
    return found->second;
}

const NetworkPorts::PortOwner* NetworkPorts::owner_of(std::uint64_t guid) const {
    const auto found = owners_.find(guid);
    return found != owners_.end() ? &found->second : nullptr;
}

void NetworkPorts::set_status(int connection, const PortStatus& status) {
    const std::uint64_t guid = user(connection).adapter.guid;
    PortOwner& owner = owners_[guid];
    const PortOwner before = owner;
    if (owner.connection != connection) owner = {connection};
    owner.status = status;
    const bool is_same_owner = before.connection == connection;
    outages_.update_link(guid, is_same_owner ? status.link_losses - before.status.link_losses : 0,
                         status.is_up == 0);
    broadcast(guid, status);
    if (is_same_owner) return;

    for (const auto& [other, one] : users_) {
        if (one.adapter.guid != guid) continue;
        for (const auto& group : one.groups)
            server_.send(connection, protocol::GroupChange{group, 1});
    }
    release_idle_keepers();
}

void NetworkPorts::broadcast(std::uint64_t guid, const PortStatus& status) {
    for (const auto& [connection, one] : users_) {
        if (one.adapter.guid == guid) server_.send(connection, status);
    }
}

void NetworkPorts::change_group(int connection, protocol::GroupChange change) {
    User& requester = user(connection);
    if (change.is_joined != 0) requester.groups.insert(change.group);
    if (change.is_joined == 0) requester.groups.erase(change.group);
    const PortOwner* owner = owner_of(requester.adapter.guid);
    if (owner == nullptr) return;
    change.client = connection;
    change.is_joined = std::ranges::any_of(users_, [&](const auto& entry) {
        const User& one = entry.second;
        return one.adapter.guid == requester.adapter.guid && one.groups.contains(change.group);
    });
    server_.send(owner->connection, change);
}

void NetworkPorts::release_idle_keepers() {
    const auto now = loop_.now();
    std::vector<int> idle;
    for (auto& [guid, owner] : owners_) {
        const User& one = user(owner.connection);
        const auto is_its = [&](const fabric::Adapter& held) { return held == one.adapter; };
        if (!one.is_keeper || adapters_.find(is_its) != nullptr) {
            owner.unused_since.reset();
        } else if (!owner.unused_since) {
            owner.unused_since = now;
            loop_.after(keeper_idle_timeout, [this] { release_idle_keepers(); });
        } else if (now - *owner.unused_since >= keeper_idle_timeout) {
            idle.push_back(owner.connection);
        }
    }
    for (const int keeper : idle) release_keeper(keeper);
}

void NetworkPorts::release_keeper(int keeper) {
    server_.send(keeper, protocol::ReleasePort{});
    remove_user(keeper);
}

}  // namespace softhca::daemon
