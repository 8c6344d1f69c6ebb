#include "daemon/mad/mad_layer.hpp"

#include <random>

#include "daemon/subnet/administrator.hpp"
#include "os/log.hpp"
#include "transport/mad/echo.hpp"

namespace softhca::fabric::mad {
namespace {

void throw_if(const std::optional<transport::mad::Objection>& objection) {
    if (objection) throw os::Error(objection->code, objection->reason);
}

std::vector<std::uint8_t> bytes_of(const transport::mad::MadBytes& mad) {
    return {mad.begin(), mad.end()};
}

}  // namespace

// IDs start anywhere, so that a response to an earlier daemon's request matches nothing.
Exchange::Exchange(EventLoop& loop, const Adapters& adapters, Ports& ports, Subnet& subnet,
                   const StateFolder& folder)
    : loop_(loop),
      subnet_(subnet),
      meters_(loop, folder.descriptor(), subnet),
      carrier_(loop, adapters, ports, subnet, folder.descriptor(),
               {std::bind_front(&Exchange::receive, this),
                [this](std::uint64_t guid, const transport::mad::MadBytes& mad) {
                    return owner_of(dispatcher_of(guid).addressee(mad));
                },
                std::bind_front(&Exchange::count_drop, this)}),
      last_id_(std::random_device()()) {
    using transport::mad::Method;
    Registration performance{.management_class = transport::mad::Class::performance};
    residents_[new_id()] = {performance.serve({Method::get, Method::set}),
                            [this](std::uint64_t guid, const Message& request) {
                                return bytes_of(meters_.answer(guid, request.bytes));
                            },
                            true};
    residents_[new_id()] = {Registration(transport::mad::echo::client).serve({Method::get}),
                            std::bind_front(&Exchange::identify, this), true};

    const Registration administration{.methods = {~0ULL, ~0ULL},
                                      .management_class = transport::mad::Class::administration,
                                      .class_version = subnet::administration_version,
                                      .rmpp_version = 1};
    residents_[new_id()] = {administration,
                            [this](std::uint64_t, const Message& request) {
                                transport::mad::MadBytes first{};
                                std::copy_n(request.bytes.begin(), first.size(), first.begin());
                                return subnet_.administer(first);
                            },
                            false};
}

Exchange::AgentId Exchange::new_id() {
    do {
        ++last_id_;
    } while (last_id_ == 0 || agents_.contains(last_id_) || residents_.contains(last_id_));
    return last_id_;
}

Exchange::Dispatcher& Exchange::dispatcher_of(std::uint64_t guid) {
    const auto [place, is_new] = dispatchers_.try_emplace(guid);
    if (!is_new) return place->second;
    const bool is_switch = guid == subnet_.state().nodes[0].guid;
    for (const auto& [id, resident] : residents_) {
        if (is_switch || resident.is_at_adapters)
            place->second.add(id, resident.registration, true);
    }
    return place->second;
}

std::vector<std::uint8_t> Exchange::identify(std::uint64_t guid, const Message& request) const {
    transport::mad::echo::Identity identity{guid};
    const device::Adapter* adapter = carrier_.adapter_of(guid);
    if (adapter != nullptr && !adapter->is_infiniband()) {
        identity.address = adapter->gids[1];
        identity.description = os::text(identity.address, " softhca");
    } else if (const device::EndPort* port = subnet_.state().find(guid)) {
        identity.address = port->address;
        identity.description = port->description.view();
    }
    return bytes_of(answer(request.bytes, identity));
}

Exchange::AgentId Exchange::add_agent(std::uint64_t guid, const Registration& registration,
                                      Owner& owner, Listener listener) {
    const AgentId agent = new_id();
    throw_if(dispatcher_of(guid).add(agent, registration));
    agents_[agent] = {guid, &owner, std::move(listener)};
    return agent;
}

void Exchange::remove_agent(AgentId agent) {
    dispatcher_of(agents_.at(agent).guid).remove(agent);
    agents_.erase(agent);
}

void Exchange::send(Message message) {
    const std::uint64_t guid = agents_.at(message.envelope.agent).guid;
    throw_if(dispatcher_of(guid).send(std::move(message), EventLoop::Clock::now()));
    run(guid);
}

void Exchange::receive(std::uint64_t guid, const transport::mad::Address& from,
                       const transport::mad::MadBytes& mad) {
    using transport::mad::Reception;
    Dispatcher& dispatcher = dispatcher_of(guid);
    // Before the dispatcher acknowledges it, or takes its request for answered.
    const auto agent = agents_.find(dispatcher.addressee(mad));
    const bool is_short_response =
        transport::mad::Header::of(mad).is_response() && !transport::mad::rmpp::is_active(mad);
    if (agent != agents_.end() && !is_short_response && agent->second.listener.is_full())
        return count_drop(guid, device::Counter::stray);

    const Reception reception = dispatcher.receive(from, mad, EventLoop::Clock::now());
    if (reception == Reception::malformed) count_drop(guid, device::Counter::malformed);
    if (reception == Reception::stray) count_drop(guid, device::Counter::stray);
    run(guid);
}

Owner* Exchange::owner_of(AgentId agent) const {
    const auto found = agents_.find(agent);
    return found != agents_.end() ? found->second.owner : nullptr;
}

void Exchange::count_drop(std::uint64_t guid, device::Counter why) {
    if (const device::Adapter* adapter = carrier_.adapter_of(guid))
        meters_.count_drop(*adapter, why);
}

void Exchange::run(std::uint64_t guid) {
    astir_.insert(guid);
    if (std::exchange(is_running_, true)) return;
    while (!astir_.empty()) {
        const std::uint64_t next = astir_.extract(astir_.begin()).value();
        Dispatcher& dispatcher = dispatcher_of(next);
        try {
            while (auto message = dispatcher.take_message()) hand_over(next, std::move(*message));
            while (const auto parcel = dispatcher.take_parcel())
                carrier_.send(next, owner_of(parcel->agent), *parcel);
        } catch (const os::Error& error) {  // that message is lost, as any may be
            os::warn(error.what());
            astir_.insert(next);
        }
        set_alarm(dispatcher.next_tick());
    }
    is_running_ = false;
}

void Exchange::hand_over(std::uint64_t guid, Message message) {
    const transport::mad::Envelope envelope = message.envelope;
    if (const auto agent = agents_.find(envelope.agent); agent != agents_.end())
        return agent->second.listener.take(std::move(message));
    if (envelope.status != 0 || transport::mad::Header::of(message.bytes).is_response()) return;
    message.bytes.resize(std::max(message.bytes.size(), transport::mad::mad_size));
    Message response{envelope, residents_.at(envelope.agent).responder(guid, message)};
    // It is refused if the request was a repeat, whose first response is still under way.
    if (!response.bytes.empty())
        dispatcher_of(guid).send(std::move(response), EventLoop::Clock::now());
}

// Timers cannot be cancelled, so none is set far ahead.
void Exchange::set_alarm(transport::Time deadline) {
    if (deadline >= alarm_) return;
    const auto now = EventLoop::Clock::now();
    const transport::Time due = std::clamp(deadline, now, now + std::chrono::seconds(1));
    if (due >= alarm_) return;
    alarm_ = due;
    loop_.after(due - now, [this, due] {
        if (due == alarm_) tick();
    });
}

void Exchange::tick() {
    alarm_ = transport::never;
    std::erase_if(dispatchers_, [this](const auto& entry) {
        return entry.second.next_tick() == transport::never &&
               carrier_.adapter_of(entry.first) == nullptr;
    });
    for (auto& [guid, dispatcher] : dispatchers_) {
        dispatcher.tick(EventLoop::Clock::now());
        run(guid);
    }
}

}  // namespace softhca::fabric::mad
