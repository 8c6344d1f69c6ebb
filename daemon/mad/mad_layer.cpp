#include "daemon/mad/mad_layer.hpp"

#include "daemon/subnet/administrator.hpp"
#include "os/log.hpp"
#include "transport/mad/echo.hpp"

namespace softhca::daemon::mad {
namespace {

using transport::mad::Dispatcher;
using transport::mad::MadBytes;

void throw_if(const std::optional<transport::mad::Error>& error) {
    if (error) throw os::Error(error->code, error->reason);
}

std::vector<std::uint8_t> bytes_of(const MadBytes& mad) {
    return {mad.begin(), mad.end()};
}

}  // namespace

MadLayer::MadLayer(const SharedState& shared) : shared_(shared) {
    shared.ports.on_other_frame([this](const auto& adapter, const auto& datagram, auto bytes) {
        router_.route(adapter.guid, MadFrame::received(datagram, bytes));
    });
    shared.subnet.on_smp([this](const subnet::NodeDatagram& smp) {
        router_.route(smp.guid, MadFrame::received(smp.datagram));
    });

    using transport::mad::Method;
    Registration performance{.management_class = transport::mad::Class::performance};
    builtin_agents_[new_id()] = {performance.serve({Method::get, Method::set}),
                                 [this](std::uint64_t guid, transport::Bytes request) {
                                     return bytes_of(performance_agent_.answer(guid, request));
                                 }};
    builtin_agents_[new_id()] = {Registration(transport::mad::echo::client).serve({Method::get}),
                                 std::bind_front(&MadLayer::answer_echo, this)};

    const Registration administration{.methods = {~0ULL, ~0ULL},
                                      .management_class = transport::mad::Class::administration,
                                      .class_version = subnet::administration_version,
                                      .rmpp_version = 1};
    const auto administer = [this](std::uint64_t, transport::Bytes request) {
        return shared_.subnet.administer(request.first(transport::mad::mad_size));
    };
    builtin_agents_[new_id()] = {administration, administer, true};
}

AgentId MadLayer::new_id() {
    do {
        ++last_id_;
    } while (last_id_ == 0 || agents_.contains(last_id_) || builtin_agents_.contains(last_id_));
    return last_id_;
}

Dispatcher& MadLayer::dispatcher_of(std::uint64_t guid) {
    const auto [place, is_new] = dispatchers_.try_emplace(guid);
    if (!is_new) return place->second;
    const bool is_switch = guid == shared_.subnet.state().nodes[0].guid;
    for (const auto& [id, agent] : builtin_agents_) {
        if (is_switch || !agent.is_switch_only) place->second.add(id, agent.registration, true);
    }
    return place->second;
}

const fabric::Adapter* MadLayer::ethernet_adapter(std::uint64_t guid) const {
    const fabric::Adapter* adapter = router_.adapter_of(guid);
    return adapter != nullptr && !adapter->is_infiniband() ? adapter : nullptr;
}

std::vector<std::uint8_t> MadLayer::answer_echo(std::uint64_t guid,
                                                transport::Bytes request) const {
    transport::mad::echo::Identity identity{guid};
    if (const fabric::Adapter* adapter = ethernet_adapter(guid)) {
        identity = {guid, adapter->gids[1], os::text(adapter->gids[1], " softhca")};
    } else if (const fabric::EndPort* port = shared_.subnet.state().find(guid)) {
        identity = {guid, port->address, std::string(port->description.view())};
    }
    return bytes_of(answer(request, identity));
}

AgentId MadLayer::add_agent(const Registration& registration, UserAgent agent) {
    const AgentId id = new_id();
    throw_if(dispatcher_of(agent.guid).add(id, registration));
    agents_[id] = std::move(agent);
    return id;
}

void MadLayer::remove_agent(AgentId agent) {
    dispatcher_of(agents_.at(agent).guid).remove(agent);
    agents_.erase(agent);
}

void MadLayer::send(Message message) {
    const std::uint64_t guid = agents_.at(message.envelope.agent).guid;
    throw_if(dispatcher_of(guid).send(std::move(message), shared_.loop.now()));
    run(guid);
}

void MadLayer::transmit(std::uint64_t guid, const transport::mad::AddressedMad& outgoing) {
    const Address& to = outgoing.address;
    if (to.qp > transport::mad::gsi_qp) return;
    const fabric::Adapter* ethernet = ethernet_adapter(guid);
    const bool is_smp = to.qp == transport::mad::smi_qp;
    const bool is_loopback =
        ethernet != nullptr ? to.has_grh == 0 || is_smp : to.lid == 0 && !is_smp;
    if (is_loopback) return dispatch(guid, {.qp = to.qp}, outgoing.mad);
    if (auto frame = frame_for(shared_, guid, ethernet, outgoing))
        router_.route(guid, std::move(*frame));
}

ProgramFilter* MadLayer::program_of(const fabric::Adapter& adapter, MadFrame& frame) {
    const bool is_out = frame.direction == fabric::Direction::out;
    const auto agent = agents_.find(
        is_out ? frame.agent : dispatcher_of(adapter.guid).addressee(frame.datagram.mad));
    if (agent == agents_.end()) return nullptr;
    auto& [general, subnet_management] = *agent->second.filters;
    auto& chosen =
        frame.datagram.destination_qp == transport::mad::smi_qp ? subnet_management : general;
    return chosen ? &*chosen : nullptr;
}

void MadLayer::receive(std::uint64_t guid, const Datagram& datagram) {
    const bool is_on_subnet = datagram.header.is_infiniband();
    const fabric::EndPort* port = is_on_subnet ? shared_.subnet.state().find(guid) : nullptr;
    const fabric::Adapter* ethernet = is_on_subnet ? nullptr : router_.adapter_of(guid);
    if (port == nullptr && ethernet == nullptr) return;
    const auto sender = sender_of(datagram, port, ethernet);
    if (const auto* from = std::get_if<Address>(&sender))
        return dispatch(guid, *from, datagram.mad);
    router_.count_drop(guid, std::get<fabric::Counter>(sender));
}

void MadLayer::dispatch(std::uint64_t guid, const Address& from, const MadBytes& mad) {
    using transport::mad::Reception;
    Dispatcher& dispatcher = dispatcher_of(guid);
    // A MAD for a full agent is dropped here, before the dispatcher acknowledges it or ends its
    // request.
    const auto agent = agents_.find(dispatcher.addressee(mad));
    const bool is_short_response =
        transport::mad::Header::of(mad).is_response() && !transport::mad::rmpp::is_active(mad);
    if (agent != agents_.end() && !is_short_response && agent->second.is_full())
        return router_.count_drop(guid, fabric::Counter::stray);

    const Reception reception = dispatcher.receive(from, mad, shared_.loop.now());
    if (reception == Reception::malformed) router_.count_drop(guid, fabric::Counter::malformed);
    if (reception == Reception::stray) router_.count_drop(guid, fabric::Counter::stray);
    run(guid);
}

void MadLayer::run(std::uint64_t guid) {
    pending_.insert(guid);
    if (std::exchange(is_running_, true)) return;
    while (!pending_.empty()) {
        const std::uint64_t next = pending_.extract(pending_.begin()).value();
        Dispatcher& dispatcher = dispatcher_of(next);
        try {
            while (auto message = dispatcher.take_message()) deliver(next, std::move(*message));
            while (const auto outgoing = dispatcher.take_mad()) transmit(next, *outgoing);
        } catch (const os::Error& error) {  // this loses one message, as the network may
            os::warn(error.what());
            pending_.insert(next);
        }
        tick_timer_.set_by(dispatcher.next_tick());
    }
    is_running_ = false;
}

void MadLayer::deliver(std::uint64_t guid, Message message) {
    const transport::mad::Envelope envelope = message.envelope;
    if (const auto agent = agents_.find(envelope.agent); agent != agents_.end())
        return agent->second.take(std::move(message));
    if (envelope.status != 0 || transport::mad::Header::of(message.bytes).is_response()) return;
    message.bytes.resize(std::max(message.bytes.size(), transport::mad::mad_size));
    Message response{envelope, builtin_agents_.at(envelope.agent).respond(guid, message.bytes)};
    // The dispatcher refuses the response to a repeated request while the first is still being
    // sent.
    if (!response.bytes.empty()) dispatcher_of(guid).send(std::move(response), shared_.loop.now());
}

void MadLayer::tick() {
    std::erase_if(dispatchers_, [this](const auto& entry) {
        return entry.second.next_tick() == transport::never &&
               !shared_.adapters.is_held(entry.first);
    });
    for (auto& [guid, dispatcher] : dispatchers_) {
        dispatcher.tick(shared_.loop.now());
        run(guid);
    }
}

}  // namespace softhca::daemon::mad
