#include "transport/mad/dispatcher.hpp"

#include <cerrno>

namespace softhca::transport::mad {
namespace {

constexpr std::size_t max_outgoing = 16384;
constexpr std::size_t max_outgoing_bytes = 16 * max_message_size;

// An RMPP sender doubles its wait for an ACK, and gives up after 6 s of silence.
constexpr std::chrono::milliseconds first_ack_wait{25};
constexpr std::uint32_t max_segment_retries = 7;

/// Returns what is wrong, or nothing. The rules are those of Linux's ib_register_mad_agent.
std::string_view validate(const Registration& wanted) {
    const Class which = wanted.management_class;
    if (wanted.qp > gsi_qp) return "an agent's QP is 0 or 1";
    if (wanted.rmpp_version > 1) return "the RMPP version is 0 or 1";
    if (which == Class::none) return {};
    if (which > Class::last_with_oui && which != Class::directed_route)
        return "the management class is reserved";
    if (is_subnet_management(which) != (wanted.qp == smi_qp))
        return "classes 0x01 and 0x81 go with QP 0, and all others with QP 1";
    if (has_oui(which) && (wanted.oui == 0 || wanted.oui >> 24 != 0))
        return "classes 0x30 to 0x4f need an OUI of 24 bits";
    if (wanted.rmpp_version != 0 && rmpp::data_offset(which) == 0)
        return "this management class has no RMPP";
    return {};
}

bool is_of_class(const Registration& registration, Class which, std::uint32_t oui) {
    return which != Class::none && registration.management_class == which &&
           (!has_oui(which) || registration.oui == oui);
}

bool overlap(const Registration& one, const Registration& other) {
    return is_of_class(one, other.management_class, other.oui) &&
           one.class_version == other.class_version &&
           ((one.methods[0] & other.methods[0]) | (one.methods[1] & other.methods[1])) != 0;
}

template <typename Item>
std::optional<Item> take_first(std::deque<Item>& queue) {
    if (queue.empty()) return std::nullopt;
    std::optional<Item> first(std::move(queue.front()));
    queue.pop_front();
    return first;
}

}  // namespace

std::optional<Error> Dispatcher::add(AgentId agent, const Registration& registration,
                                     bool is_builtin) {
    if (const auto problem = validate(registration); !problem.empty())
        return Error{EINVAL, problem};
    for (const auto& [id, other] : agents_) {
        if (other.is_builtin == is_builtin && overlap(other.registration, registration)) {
            return Error{EINVAL, "another agent of this port serves one of these methods"};
        }
    }
    agents_[agent] = {registration, is_builtin};
    return std::nullopt;
}

void Dispatcher::remove(AgentId agent) {
    agents_.erase(agent);
    std::erase_if(outgoing_,
                  [&](const auto& entry) { return entry.second.message.envelope.agent == agent; });
    std::erase_if(incoming_, [&](const auto& entry) { return entry.second.first.agent == agent; });
    std::erase_if(messages_, [&](const Message& one) { return one.envelope.agent == agent; });
}

Dispatcher::Key Dispatcher::own_transaction(const Header& header) {
    return {header.transaction, header.management_class, true, 0, {}};
}

Dispatcher::Key Dispatcher::transaction_of(const Address& peer, const Header& header) {
    return {header.transaction, header.management_class, false, peer.lid,
            peer.lid == 0 ? peer.gid : IpAddress{}};
}

std::optional<Error> Dispatcher::send(Message message, Time now) {
    const Envelope envelope = message.envelope;
    const auto agent = agents_.find(envelope.agent);
    if (agent == agents_.end()) return Error{EINVAL, "there is no such agent"};
    if (message.bytes.size() < rmpp::Fields::end)
        return Error{EINVAL, "a MAD has at least 36 bytes"};

    Header header = Header::of(message.bytes);
    if (!header.is_response()) {
        header.transaction = std::uint64_t{envelope.agent} << 32 | (header.transaction & ~0U);
        header.write_to(message.bytes);
    }
    const bool is_active = rmpp::is_active(message.bytes);
    const bool is_segmented = is_active && agent->second.registration.rmpp_version != 0;
    if (message.bytes.size() > (is_segmented ? max_message_size : mad_size)) {
        return Error{EINVAL, "more than 256 bytes need an agent with RMPP, and the Active flag"};
    }
    const std::size_t least = is_segmented ? rmpp::data_offset(header.management_class) : mad_size;
    message.bytes.resize(std::max(message.bytes.size(), least));

    Outgoing outgoing{.message = std::move(message),
                      .awaits_response = envelope.timeout_ms != 0 && !header.is_response()};
    if (is_segmented) outgoing.segments.emplace(outgoing.message.bytes);
    const Key key =
        header.is_response() ? transaction_of(envelope.address, header) : own_transaction(header);
    // An agent that does its own RMPP sends many MADs under one ID.
    if (outgoing_.contains(key) && (is_segmented || !is_active))
        return Error{EINVAL, "a message with this transaction ID is still under way"};
    if (!outgoing.awaits_response && !is_segmented) {
        transmit(outgoing, now);
        return std::nullopt;
    }

    std::size_t held = outgoing.message.bytes.size();
    if (is_segmented) {
        for (const auto& [other, one] : outgoing_) held += one.message.bytes.size();
    }
    if (outgoing_.size() >= max_outgoing || held > max_outgoing_bytes)
        return Error{ENOMEM, "too many of this port's messages are under way"};
    if (!header.is_response()) incoming_.erase(key);
    transmit(outgoing_[key] = std::move(outgoing), now);
    return std::nullopt;
}

void Dispatcher::transmit(Outgoing& outgoing, Time now) {
    const auto& [envelope, bytes] = outgoing.message;
    if (outgoing.segments) {
        while (const auto segment = outgoing.segments->next_segment(bytes))
            output_.push_back({envelope.agent, envelope.address, *segment});
    } else {
        output_.push_back({envelope.agent, envelope.address});
        std::ranges::copy(bytes, output_.back().mad.begin());
    }
    outgoing.deadline =
        now + (outgoing.is_in_transfer() ? first_ack_wait * (1U << outgoing.retries)
                                         : std::chrono::milliseconds(envelope.timeout_ms));
}

AgentId Dispatcher::addressee(const MadBytes& mad) const {
    const Header header = Header::of(mad);
    if (header.base_version != 1) return 0;
    if (header.is_response()) {
        const auto requester = static_cast<AgentId>(header.transaction >> 32);
        return agents_.contains(requester) ? requester : 0;
    }
    AgentId found = 0;
    for (const auto& [id, agent] : agents_) {
        const Registration& its = agent.registration;
        if (is_of_class(its, header.management_class, oui_of(mad)) &&
            its.class_version == header.class_version && its.serves(header.method) &&
            (found == 0 || agent.is_builtin)) {
            found = id;
        }
    }
    return found;
}

Reception Dispatcher::receive(const Address& from, const MadBytes& mad, Time now) {
    // As in Linux's validate_mad, SMPs must arrive on QP 0, and all other classes on QP 1.
    if (is_subnet_management(Header::of(mad).management_class) != (from.qp == smi_qp))
        return Reception::malformed;
    const AgentId agent = addressee(mad);
    if (agent == 0) return answer_unmatched(from, mad);
    if (rmpp::is_active(mad) && agents_.at(agent).registration.rmpp_version != 0)
        return take_rmpp({agent, from, mad}, now);
    return deliver(agent, from, {mad.begin(), mad.end()});
}

Reception Dispatcher::deliver(AgentId agent, const Address& from, std::vector<std::uint8_t> bytes) {
    const Header header = Header::of(bytes);
    // A response without a request is dropped. As in Linux's ib_mad_complete_recv, the exception is
    // an RMPP segment for an agent that does its own RMPP, since the first segment ended the
    // request.
    if (header.is_response() && outgoing_.erase(own_transaction(header)) == 0 &&
        !rmpp::is_active(bytes)) {
        return Reception::stray;
    }
    messages_.push_back({{.agent = agent, .address = from}, std::move(bytes)});
    return Reception::taken;
}

// As in Linux's generate_unmatched_resp, only a Get or a Set that no agent takes is answered.
Reception Dispatcher::answer_unmatched(const Address& from, const MadBytes& mad) {
    const Header header = Header::of(mad);
    const bool is_get_or_set = header.method == Method::get || header.method == Method::set;
    if (!is_get_or_set || (rmpp::is_active(mad) && rmpp::Fields::of(mad).type != rmpp::Type::data))
        return header.base_version == 1 ? Reception::stray : Reception::malformed;

    std::uint16_t outcome = status::bad_attribute;  // Linux's status for a class without agents
    for (const auto& [id, agent] : agents_) {
        const Registration& its = agent.registration;
        if (!is_of_class(its, header.management_class, oui_of(mad)) ||
            (its.methods[0] | its.methods[1]) == 0 || outcome == status::bad_method) {
            continue;
        }
        outcome =
            its.class_version == header.class_version ? status::bad_method : status::bad_version;
    }
    MadBytes response = response_to(mad, outcome);
    if (header.base_version != 1) {
        Header understood = header.response(status::bad_version);
        understood.base_version = 1;
        understood.write_to(response);
    }
    if (rmpp::is_active(mad)) std::fill(&response[Header::size], &response[rmpp::Fields::end], 0);
    output_.push_back({0, from, response});
    return Reception::taken;
}

void Dispatcher::tick(Time now) {
    expire_incoming(now);
    for (auto next = outgoing_.begin(); next != outgoing_.end();) {
        const auto sending = next++;
        if (sending->second.deadline <= now) retry(sending, now);
    }
}

void Dispatcher::retry(OutgoingTable::iterator sending, Time now) {
    auto& [key, outgoing] = *sending;
    const auto& [envelope, bytes] = outgoing.message;
    const auto response = incoming_.find(key);
    if (outgoing.awaits_response && response != incoming_.end()) {
        outgoing.deadline = response->second.deadline;  // the response is still arriving
        return;
    }
    const bool is_in_transfer = outgoing.is_in_transfer();
    const bool has_arrived = outgoing.segments && outgoing.segments->is_done();
    if (outgoing.retries++ >= (is_in_transfer ? max_segment_retries : envelope.retries)) {
        if (outgoing.segments && !has_arrived) {
            output_.push_back({envelope.agent, envelope.address,
                               follow_up(bytes, stop_or_abort(rmpp::Reason::too_many_retries))});
        }
        return give_up(sending, ETIMEDOUT);
    }
    if (outgoing.segments) outgoing.segments->go_back();
    transmit(outgoing, now);
}

void Dispatcher::give_up(OutgoingTable::iterator sending, int status) {
    Message message = std::move(sending->second.message);
    outgoing_.erase(sending);
    message.envelope.status = status;
    message.bytes.resize(std::min(message.bytes.size(), mad_size));
    message.bytes.shrink_to_fit();
    messages_.push_back(std::move(message));
}

Time Dispatcher::next_tick() const {
    Time next = never;
    for (const auto& [key, outgoing] : outgoing_) next = std::min(next, outgoing.deadline);
    for (const auto& [key, incoming] : incoming_) next = std::min(next, incoming.deadline);
    return next;
}

std::optional<AddressedMad> Dispatcher::take_mad() {
    return take_first(output_);
}

std::optional<Message> Dispatcher::take_message() {
    return take_first(messages_);
}

}  // namespace softhca::transport::mad
