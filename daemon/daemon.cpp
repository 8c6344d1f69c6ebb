#include "daemon/daemon.hpp"

#include <sys/socket.h>

#include "daemon/sysfs/tree.hpp"

namespace softhca::fabric {

namespace protocol = device::protocol;

namespace {

/// Long enough for a script's next command to find the daemon still there.
constexpr std::chrono::seconds linger{1};

/// 0 if the peer is in a PID namespace that we cannot see.
pid_t peer_pid(int connection) {
    ucred peer{};
    socklen_t size = sizeof peer;
    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer.pid;
}

}  // namespace

Daemon::Daemon(StateFolder folder)
    : folder_(std::move(folder)),
      adapters_(loop_),
      members_(loop_, folder_),
      server_(loop_, os::listen_in(folder_.descriptor(), protocol::daemon_socket_name)),
      herald_(folder_),
      faults_(loop_, server_, herald_, folder_),
      subnet_(loop_, adapters_, members_, herald_, outages_, folder_),
      ports_(loop_, server_, adapters_, outages_, folder_),
      connection_manager_(loop_, server_, adapters_, ports_, subnet_, folder_.descriptor()),
      management_(loop_, server_, adapters_, ports_, subnet_, folder_) {
    server_.serve<protocol::Describe>(std::bind_front(&Daemon::describe, this));
    server_.serve<protocol::Join>(std::bind_front(&Daemon::join, this));
    server_.serve<protocol::Lease>([this](const Caller& caller, protocol::Lease) {
        return protocol::Leased{members_.lease(caller.connection)};
    });
    // The files go before the members are hung up on, which tells them not to start a new daemon.
    server_.serve<protocol::Stop>([this](const Caller&, protocol::Stop) {
        sysfs_.stop();
        folder_.remove();
        is_stopped_ = true;
        return protocol::Stopped{};
    });
    faults_.on_change([this] {
        outages_.review_faults();
        subnet_.review_faults();
    });
    server_.on_close([this](int connection) {
        adapters_.release(connection);
        members_.disconnect(connection);
        herald_.forget(connection);
    });
}

void Daemon::run(os::Descriptor first_client) {
    server_.adopt(std::move(first_client));
    auto deadline = EventLoop::Clock::now() + linger;
    EventLoop::Clock::time_point next_look;
    while (!is_stopped_) {
        const auto now = EventLoop::Clock::now();
        if (now >= next_look) {  // not for every message: it costs as much as serving one
            if (folder_.is_removed()) return;
            folder_.protect_from_cleaning();
            next_look = now + std::chrono::milliseconds(10);
        }
        const bool was_needed = is_needed();
        if (!was_needed && now >= deadline) {
            sysfs_.stop();
            sysfs_.refresh();  // the trees keep these counts until there is another daemon
            subnet_.unplug_all();
            if (folder_.is_transient()) folder_.remove();
            return;
        }
        loop_.turn(was_needed ? linger : deadline - now);
        if (was_needed) deadline = EventLoop::Clock::now() + linger;
    }
}

bool Daemon::is_needed() const {
    return server_.has_clients() || adapters_.any_held() || !members_.empty();
}

protocol::Description Daemon::describe(Caller& caller, const protocol::Describe& request) {
    if (is_stopped_) throw os::Error(EAGAIN, "the fabric is being taken down");
    const bool is_launcher = request.hold == protocol::Hold::while_process_lives;
    const pid_t launcher = is_launcher ? peer_pid(caller.connection) : 0;
    const Adapters::List adapters = adapters_.resolve(request, launcher);
    const SysfsTree files(request, adapters);
    outages_.watch(adapters.items(), request.devices.items());
    subnet_.plug(adapters.items(), request.devices.items());
    const std::string tree = files.publish_in(folder_);

    if (is_launcher) adapters_.hold_while_alive(adapters, launcher, std::move(caller.attachment));
    if (request.hold == protocol::Hold::until_down) adapters_.hold_until_down(adapters);
    return {decltype(protocol::Description::sysfs_folder)::of(tree), adapters};
}

protocol::Welcome Daemon::join(Caller& caller, const protocol::Join& request) {
    if (is_stopped_) throw os::Error(EAGAIN, "the fabric is being taken down");
    // One who comes back is using its adapters already, so there is nothing to refuse.
    if (request.member == 0) adapters_.confirm(request.adapters);
    outages_.watch(request.adapters.items());
    subnet_.plug(request.adapters.items());
    const device::MemberId member = members_.join(caller.connection, request.member);
    adapters_.hold_while_connected(request.adapters, caller.connection);
    herald_.enlist(caller.connection, std::move(caller.attachment));
    return {member};
}

}  // namespace softhca::fabric
