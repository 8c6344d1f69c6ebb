#include "daemon/cm/service.hpp"

namespace softhca::fabric::cm {
namespace {

/// Beyond all that an earlier daemon gave out, since it gave fewer than one a nanosecond.
device::cm::Serial first_passive_serial() {
    const std::chrono::nanoseconds uptime = EventLoop::Clock::now().time_since_epoch();
    return device::cm::passive_serial_bit | static_cast<std::uint64_t>(uptime.count());
}

}  // namespace

template <typename Body>
void Service::serve_at_once(void (Service::*handler)(Client&, const Body&)) {
    server_.hear<Body>([this, handler](int connection, const Body& body) {
        (this->*handler)(client_at(connection), body);
        switchboard_.run();
    });
}

// Until the clients of a dead daemon are back, their ports would seem free, and their listeners and
// adapters absent.
template <typename Body>
void Service::serve_after_roll_call(void (Service::*handler)(Client&, const Body&)) {
    server_.hear<Body>([this, handler](int connection, const Body& body) {
        after_roll_call(client_at(connection),
                        [=, this](Client& self) { (this->*handler)(self, body); });
        switchboard_.run();
    });
}

Service::Service(EventLoop& loop, Server& server, Adapters& adapters, Ports& links, Subnet& subnet,
                 const os::Descriptor& folder)
    : loop_(loop),
      server_(server),
      adapters_(adapters),
      links_(links),
      subnet_(subnet),
      tap_(loop, folder, device::QpType::cm),
      attribution_(tap_, std::bind_front(&Service::listening_program, this)),
      switchboard_(loop, links, subnet, attribution_, std::bind_front(&Service::report, this)),
      roll_call_(loop, folder, [this] { end_roll_call(); }),
      last_serial_(first_passive_serial()) {
    server_.serve<device::cm::Attach>(std::bind_front(&Service::attach, this));
    server_.serve<device::cm::LogStrikes>(std::bind_front(&Service::log_strikes, this));
    server_.on_close([this](int connection) { detach(connection); });
    serve_at_once(&Service::add_fault);
    serve_at_once(&Service::note_condition);
    serve_at_once(&Service::reclaim);
    serve_at_once(&Service::resume);
    serve_at_once(&Service::note_restored);
    serve_after_roll_call(&Service::claim);
    serve_after_roll_call(&Service::connect);
    serve_after_roll_call(&Service::step);
}

device::cm::Attached Service::attach(Caller& caller, const device::cm::Attach& request) {
    const int connection = caller.connection;
    if (clients_.contains(connection)) throw os::Error(EISCONN, "this client has attached already");
    adapters_.confirm(request.adapters);
    subnet_.plug(request.adapters.items());
    const auto program =
        std::make_shared<Program>(device::QpType::cm, std::move(caller.attachment));
    const auto names = request.device_names.items();
    for (std::size_t index = 0; const device::Adapter& adapter : request.adapters.items())
        program->name(adapter, index < names.size() ? names[index++].view() : "");
    if (program->has_capture()) tap_.switch_on();
    clients_.emplace(connection, Client{connection, request.process, Viewpoint(request), program});
    adapters_.hold_while_connected(request.adapters, connection);
    for (const device::Adapter& adapter : request.adapters.items()) switchboard_.add(adapter);
    roll_call_.set_present(clients_.size());
    return {};
}

device::cm::Attached Service::log_strikes(Caller& caller,
                                          const device::cm::LogStrikes& /*request*/) {
    tap_.log_strikes(*client_at(caller.connection).program, std::move(caller.attachment));
    return {};
}

Service::Client& Service::client_at(int connection) {
    const auto client = clients_.find(connection);
    if (client == clients_.end()) throw os::Error(ENOTCONN, "attach to rdma_cm first");
    return client->second;
}

void Service::detach(int connection) {
    auto left = clients_.extract(connection);
    if (!left) return;
    Client& client = left.mapped();
    std::erase_if(postponed_, [&](const auto& entry) { return entry.first == connection; });
    bequeath_ports(client);
    bequeath_requests(client);
    while (!client.ends.empty()) remove_end(client, client.ends.begin()->first);
    switchboard_.run();
    switchboard_.prune(adapters_);
    roll_call_.set_present(clients_.size());
}

void Service::after_roll_call(Client& client, Action action) {
    if (roll_call_.is_over()) return action(client);
    postponed_.emplace_back(client.connection, std::move(action));
}

void Service::end_roll_call() {
    for (const auto& [connection, action] : std::exchange(postponed_, {})) {
        action(clients_.at(connection));
        switchboard_.run();
    }
}

void Service::note_restored(Client& /*client*/, const device::cm::Restored& /*news*/) {
    roll_call_.count_returned();
}

void Service::add_fault(Client& client, const device::cm::OwnFault& fault) {
    client.program->add(fault);
    tap_.switch_on();
}

void Service::note_condition(Client& client, const device::cm::DeviceCondition& report) {
    client.program->note(report);
    tap_.switch_on();
}

}  // namespace softhca::fabric::cm
