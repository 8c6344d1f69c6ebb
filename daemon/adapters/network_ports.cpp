#include "daemon/adapters/network_ports.hpp"

#include <fcntl.h>

#include "transport/mad/header.hpp"

namespace softhca::fabric {

namespace protocol = device::protocol;

namespace {

/// Enough for the last frames of a program that has gone, such as its DREQs. No more, since the
/// next program may want the same address on another fabric.
constexpr std::chrono::milliseconds keeper_linger{200};

bool is_for_cm(transport::Bytes bytes) {
    transport::Frame frame;
    if (parse_frame(bytes, frame) != transport::Verdict::sound) return false;
    const auto datagram = transport::mad::unwrap(frame);
    return datagram && transport::mad::Header::of(datagram->mad).management_class ==
                           transport::mad::Class::communication;
}

}  // namespace

Ports::Ports(EventLoop& loop, Server& server, Adapters& adapters, Outages& outages,
             const StateFolder& folder)
    : loop_(loop), server_(server), adapters_(adapters), outages_(outages), folder_(folder) {
    server_.serve<protocol::UsePort>(std::bind_front(&Ports::add_user, this));
    server_.on_close([this](int connection) { remove_user(connection); });
    server_.hear<PortStatus>(std::bind_front(&Ports::take_status, this));
    server_.hear<protocol::GroupChange>(std::bind_front(&Ports::change_group, this));
    server_.hear<protocol::GroupChanged>([this](int, const protocol::GroupChanged& done) {
        const auto asker = static_cast<int>(done.asker);
        if (users_.contains(asker)) server_.send(asker, done);
    });
    server_.hear<protocol::ManagementFrame>([this](int connection, const auto& frame) {
        const transport::Bytes bytes = frame.bytes.items();
        (is_for_cm(bytes) ? frame_handler_ : other_frame_handler_)(user(connection).adapter, bytes);
    });
    server_.hear<protocol::PortWarning>([this](int keeper, const auto& warning) {
        for (const auto& [connection, one] : users_) {
            const bool is_its_user = !one.is_keeper && one.adapter == user(keeper).adapter;
            if (is_its_user) server_.offer(connection, warning);
        }
    });
    adapters_.on_release([this] { review_keepers(); });
}

void Ports::transmit(std::uint64_t guid, transport::Bytes frame) {
    const Owner* owner = owner_of(guid);
    if (owner != nullptr) server_.offer(owner->connection, protocol::ManagementFrame::of(frame));
}

std::uint32_t Ports::active_mtu(const device::Adapter& adapter) const {
    const Owner* owner = adapter.has_port() ? owner_of(adapter.guid) : nullptr;
    return owner != nullptr ? std::min(adapter.mtu, owner->status.path_mtu) : adapter.mtu;
}

Ports::PortStatus Ports::add_user(const Caller& caller, const protocol::UsePort& request) {
    if (users_.contains(caller.connection)) throw os::Error(EISCONN, "this client has a port");
    const device::Adapter& adapter = request.adapter;
    // Made here, so that every user of the fabric can open it whatever the first one's umask.
    const std::string lock = device::port_lock_name(adapter.guid);
    const os::Descriptor made(os::check(openat(folder_.descriptor().get(), lock.c_str(),
                                               O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0444),
                                        "cannot create the port's lock"));

    const Owner* owner = owner_of(adapter.guid);
    const bool is_as_wanted = owner != nullptr && user(owner->connection).adapter == adapter;
    const PortStatus status = is_as_wanted ? owner->status : PortStatus{};
    if (owner != nullptr && !is_as_wanted && user(owner->connection).is_keeper) {
        dismiss(owner->connection);  // it lingers with the options of earlier users
    }
    review_keepers();
    users_[caller.connection] = {adapter, request.is_keeper != 0};
    return status;
}

void Ports::remove_user(int connection) {
    if (!users_.contains(connection)) return;
    const std::uint64_t guid = user(connection).adapter.guid;
    for (const auto& group : std::set(user(connection).groups)) change_group(connection, {group});
    users_.erase(connection);
    const Owner* owner = owner_of(guid);
    if (owner == nullptr || owner->connection != connection) return;
    outages_.note_link(guid, 0, false);
    owners_.erase(guid);
    announce(guid, {});
}

Ports::User& Ports::user(int connection) {
    const auto found = users_.find(connection);
    if (found == users_.end()) throw os::Error(ENOTCONN, "name the port first");
    return found->second;
}

const Ports::Owner* Ports::owner_of(std::uint64_t guid) const {
    const auto found = owners_.find(guid);
    return found != owners_.end() ? &found->second : nullptr;
}

void Ports::take_status(int connection, const PortStatus& status) {
    const std::uint64_t guid = user(connection).adapter.guid;
    Owner& owner = owners_[guid];
    const Owner before = owner;
    if (owner.connection != connection) owner = {connection};
    owner.status = status;
    const bool is_same_owner = before.connection == connection;
    outages_.note_link(guid, is_same_owner ? status.link_losses - before.status.link_losses : 0,
                       status.is_up == 0);
    announce(guid, status);
    if (is_same_owner) return;

    for (const auto& [other, one] : users_) {
        if (one.adapter.guid != guid) continue;
        for (const auto& group : one.groups)
            server_.send(connection, protocol::GroupChange{group, 1});
    }
    review_keepers();
}

void Ports::announce(std::uint64_t guid, const PortStatus& status) {
    for (const auto& [connection, one] : users_) {
        if (one.adapter.guid == guid) server_.send(connection, status);
    }
}

void Ports::change_group(int connection, protocol::GroupChange change) {
    User& asker = user(connection);
    if (change.is_joined != 0) asker.groups.insert(change.group);
    if (change.is_joined == 0) asker.groups.erase(change.group);
    const Owner* owner = owner_of(asker.adapter.guid);
    if (owner == nullptr) return;
    change.asker = connection;
    change.is_joined = std::ranges::any_of(users_, [&](const auto& entry) {
        const User& one = entry.second;
        return one.adapter.guid == asker.adapter.guid && one.groups.contains(change.group);
    });
    server_.send(owner->connection, change);
}

void Ports::review_keepers() {
    const auto now = EventLoop::Clock::now();
    std::vector<int> idle;
    for (auto& [guid, owner] : owners_) {
        const User& one = user(owner.connection);
        const auto is_its = [&](const device::Adapter& held) { return held == one.adapter; };
        if (!one.is_keeper || adapters_.find(is_its) != nullptr) {
            owner.unused_since.reset();
        } else if (!owner.unused_since) {
            owner.unused_since = now;
            loop_.after(keeper_linger, [this] { review_keepers(); });
        } else if (now - *owner.unused_since >= keeper_linger) {
            idle.push_back(owner.connection);
        }
    }
    for (const int keeper : idle) dismiss(keeper);
}

void Ports::dismiss(int keeper) {
    server_.send(keeper, protocol::Dismissal{});
    remove_user(keeper);
}

}  // namespace softhca::fabric
