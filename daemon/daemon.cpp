#include "daemon/daemon.hpp"

#include <sys/socket.h>

#include "daemon/sysfs/tree.hpp"

namespace softhca::daemon {

namespace protocol = fabric::protocol;

namespace {

/// An idle daemon stays this long, so that a script's next command finds it still there.
constexpr std::chrono::seconds idle_timeout{1};

/// 0 if the peer is in a PID namespace that we cannot see.
pid_t peer_pid(int connection) {
    ucred peer{};
    socklen_t size = sizeof peer;
    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
    return peer.pid;
}

}  // namespace

Daemon::Daemon(StateFolder folder, device::Clock clock, device::RandomSource random)
    : folder_(std::move(folder)), loop_(clock), random_(std::move(random)) {
    server_.on_request<protocol::ListAdapters>(
        [this](const Caller&, protocol::ListAdapters request) {
            return adapters_.list(request.network_namespace);
        });
    server_.on_request<protocol::Describe>(std::bind_front(&Daemon::describe, this));
    server_.on_request<protocol::Join>(std::bind_front(&Daemon::join, this));
    server_.on_request<protocol::Lease>([this](const Caller& caller, protocol::Lease) {
        return protocol::Leased{members_.lease(caller.connection)};
    });
    // The files are removed before the connections close, which tells the members not to start a
    // new daemon.
    server_.on_request<protocol::Stop>([this](const Caller&, protocol::Stop) {
        sysfs_.stop();
        folder_.remove();
        is_stopped_ = true;
        return protocol::Stopped{};
    });
    faults_.on_change([this] {
        outages_.reload_faults();
        subnet_.reload_faults();
    });
    server_.on_close([this](int connection) {
        adapters_.release(connection);
        members_.disconnect(connection);
        notifier_.remove(connection);
    });
}

void Daemon::run(os::Descriptor first_client) {
    server_.adopt(std::move(first_client));
    auto deadline = loop_.now() + idle_timeout;
    Time next_check;
    while (!is_stopped_) {
        const auto now = loop_.now();
        if (now >= next_check) {  // per message, this would double the cost of serving
            if (folder_.is_removed()) return;
            folder_.protect_from_cleaning();
            next_check = now + std::chrono::milliseconds(10);
        }
        const bool was_needed = is_needed();
        if (!was_needed && now >= deadline) {
            sysfs_.stop();
            sysfs_.refresh();  // the trees keep these counts until there is another daemon
            subnet_.unplug_all();
            if (folder_.is_transient()) folder_.remove();
            return;
        }
        loop_.run_once(was_needed ? idle_timeout : deadline - now);
        if (was_needed) deadline = loop_.now() + idle_timeout;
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
    const std::string tree = files.publish_in(folder_, loop_.now());

    if (is_launcher) adapters_.hold_while_alive(adapters, launcher, std::move(caller.attachment));
    if (request.hold == protocol::Hold::until_down) adapters_.hold_until_down(adapters);
    return {decltype(protocol::Description::sysfs_folder)::of(tree), adapters};
}

protocol::Joined Daemon::join(Caller& caller, const protocol::Join& request) {
    if (is_stopped_) throw os::Error(EAGAIN, "the fabric is being taken down");
    // A member that reconnects is using its adapters already, so they are not checked.
    if (request.member == 0) adapters_.confirm(request.adapters);
    outages_.watch(request.adapters.items());
    subnet_.plug(request.adapters.items());
    const fabric::MemberId member = members_.join(caller.connection, request.member);
    adapters_.hold_while_connected(request.adapters, caller.connection);
    notifier_.add(caller.connection, std::move(caller.attachment));
    return {member};
}

}  // namespace softhca::daemon
