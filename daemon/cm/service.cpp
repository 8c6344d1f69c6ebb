#include "daemon/cm/service.hpp"

namespace softhca::daemon::cm {

template <typename Body>
void Service::on_message(When when, auto handler) {
    shared_.server.on_message<Body>([this, when, handler](int connection, const Body& body) {
        const auto action = std::bind_front(handler, std::ref(client_at(connection)), body);
        when == When::at_once ? action() : grace_.defer(connection, action);
        agents_.run();
    });
}

Service::Service(const SharedState& shared) : shared_(shared) {
    using namespace fabric::cm;
    shared.server.on_request<Attach>(std::bind_front(&Service::attach, this));
    shared.server.on_close(std::bind_front(&Service::detach, this));
    shared.server.on_request<SetTestLog>([this](Caller& caller, SetTestLog) {
        agents_.filter().set_test_log(*client_at(caller.connection).program,
                                      std::move(caller.attachment));
        return Attached{};
    });
    on_message<ProgramFault>(When::at_once, [this](Client& client, const ProgramFault& fault) {
        client.program->add_fault(fault);
        agents_.filter().enable();
    });
    on_message<DeviceCondition>(When::at_once, [this](Client& client, const auto& condition) {
        client.program->set_reported(condition);
        agents_.filter().enable();
    });
    on_message<Rebind>(When::at_once, std::bind_front(&Bindings::rebind, &bindings_));
    on_message<Resume>(When::at_once, std::bind_front(&Connections::resume, &connections_));
    on_message<Restored>(When::at_once, [this](Client&, Restored) { grace_.count_reconnected(); });
    on_message<BindRequest>(When::after_grace, std::bind_front(&Bindings::bind, &bindings_));
    on_message<Connect>(When::after_grace, std::bind_front(&Connections::connect, &connections_));
    on_message<CmCommand>(When::after_grace, std::bind_front(&Connections::execute, &connections_));
}

fabric::cm::Attached Service::attach(Caller& caller, const fabric::cm::Attach& request) {
    const int connection = caller.connection;
    if (clients_.contains(connection)) throw os::Error(EISCONN, "this client has attached already");
    shared_.adapters.confirm(request.adapters);
    shared_.subnet.plug(request.adapters.items());
    const auto program = std::make_shared<ProgramFilter>(fabric::QpType::cm, request.process_name,
                                                         std::move(caller.attachment));
    const auto names = request.device_names.items();
    for (std::size_t index = 0; const fabric::Adapter& adapter : request.adapters.items())
        program->add_device(adapter, index < names.size() ? names[index++].view() : "");
    if (program->has_capture()) agents_.filter().enable();
    clients_.emplace(connection,
                     Client{connection, request.process, AddressResolver(request), program});
    shared_.adapters.hold_while_connected(request.adapters, connection);
    for (const fabric::Adapter& adapter : request.adapters.items()) agents_.add(adapter);
    grace_.set_present(clients_.size());
    return {};
}

void Service::detach(int connection) {
    auto gone = clients_.extract(connection);
    if (!gone) return;
    grace_.cancel(connection);
    bindings_.release_all(gone.mapped());
    connections_.release_all(gone.mapped());
    agents_.run();
    agents_.prune();
    grace_.set_present(clients_.size());
}

Client& Service::client_at(int connection) {
    const auto client = clients_.find(connection);
    if (client == clients_.end()) throw os::Error(ENOTCONN, "attach to rdma_cm first");
    return client->second;
}

}  // namespace softhca::daemon::cm
