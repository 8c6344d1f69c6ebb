// How the dispatcher handles the MADs of RMPP transfers, for agents whose RMPP version is 1.

#include <cerrno>

#include "transport/mad/dispatcher.hpp"

namespace softhca::transport::mad {
namespace {

/// The longest wait for a segment. A finished transfer is kept as long, in case its last ACK was
/// lost.
constexpr std::chrono::seconds segment_timeout{8};
constexpr std::chrono::seconds transfer_timeout{40};
constexpr std::size_t max_incoming = 4096;
constexpr std::size_t max_incoming_bytes = 4 * max_message_size;

}  // namespace

Reception Dispatcher::take_rmpp(const AddressedMad& addressed, Time now) {
    const Header header = Header::of(addressed.mad);
    const rmpp::Fields fields = rmpp::Fields::of(addressed.mad);
    const Key key =
        header.is_response() ? own_transaction(header) : transaction_of(addressed.address, header);
    const rmpp::Reason reason = validate(fields);
    if (reason == rmpp::Reason::none && fields.type == rmpp::Type::data)
        return take_data(addressed, key, now);

    const auto sending = outgoing_.find(key);
    const bool is_sending = sending != outgoing_.end() && sending->second.segments;
    if (reason == rmpp::Reason::none && fields.type == rmpp::Type::ack)
        return is_sending ? take_ack(addressed, sending, now)
                          : Reception::taken;  // the ACK is late

    const bool is_ending = fields.type == rmpp::Type::stop || fields.type == rmpp::Type::abort;
    if (!is_ending) reply(addressed, stop_or_abort(reason));
    const bool was_receiving = incoming_.erase(key) != 0;
    if (is_sending || (was_receiving && sending != outgoing_.end())) give_up(sending, ECONNABORTED);
    if (reason != rmpp::Reason::none) return Reception::malformed;
    return is_sending || was_receiving ? Reception::taken : Reception::stray;
}

Reception Dispatcher::take_data(const AddressedMad& addressed, const Key& key, Time now) {
    const bool is_response = Header::of(addressed.mad).is_response();
    const std::uint32_t segment = rmpp::Fields::of(addressed.mad).segment;
    auto transfer = incoming_.find(key);
    const bool is_new = transfer == incoming_.end();
    if (is_new && segment != 1) return Reception::stray;
    // A response is aborted if its request has ended, which another response may also do
    // mid-transfer.
    if (is_response && !outgoing_.contains(key) &&
        (is_new || !transfer->second.segments.is_done())) {
        incoming_.erase(key);
        reply(addressed, stop_or_abort(rmpp::Reason::unspecified));
        return Reception::stray;
    }
    if (is_new) {
        if (incoming_.size() >= max_incoming) {
            std::erase_if(incoming_, [](const auto& one) { return one.second.segments.is_done(); });
        }
        transfer = incoming_.emplace(key, Incoming{addressed, now}).first;
    }

    Incoming& incoming = transfer->second;
    const bool was_done = incoming.segments.is_done();
    const bool is_refused =
        !was_done && segment % rmpp::Receiver::window == 1 && is_short_of_room();
    const std::optional<rmpp::Fields> answer = is_refused
                                                   ? stop_or_abort(rmpp::Reason::no_resources)
                                                   : incoming.segments.take_segment(addressed.mad);
    if (answer) reply(addressed, *answer);
    if (answer && answer->type != rmpp::Type::ack) {
        incoming_.erase(transfer);
        const auto request = is_response ? outgoing_.find(key) : outgoing_.end();
        if (request != outgoing_.end()) give_up(request, ECONNABORTED);
        return answer->type == rmpp::Type::stop ? Reception::stray : Reception::malformed;
    }
    incoming.deadline = std::min(now + segment_timeout, incoming.start + transfer_timeout);
    if (was_done || !incoming.segments.is_done()) return Reception::taken;
    return deliver(incoming.first.agent, incoming.first.address, incoming.segments.take_message());
}

Reception Dispatcher::take_ack(const AddressedMad& addressed, OutgoingTable::iterator sending,
                               Time now) {
    Outgoing& outgoing = sending->second;
    rmpp::Sender& segments = *outgoing.segments;
    const std::uint32_t before = segments.acknowledged();
    if (const rmpp::Reason reason = segments.take_ack(rmpp::Fields::of(addressed.mad));
        reason != rmpp::Reason::none) {
        reply(addressed, stop_or_abort(reason));
        give_up(sending, ECONNABORTED);
        return Reception::malformed;
    }
    const bool has_advanced = segments.acknowledged() != before;
    if (has_advanced) outgoing.retries = 0;
    if (segments.is_done() && !outgoing.awaits_response) {
        outgoing_.erase(sending);
        return Reception::taken;
    }
    // The request has arrived, so the direction switches. This ACK opens the window for the
    // response.
    if (segments.is_done() && has_advanced)
        reply(addressed, {.type = rmpp::Type::ack, .length = 1});
    const Time deadline = outgoing.deadline;
    transmit(outgoing, now);
    if (!has_advanced) outgoing.deadline = deadline;
    return Reception::taken;
}

void Dispatcher::reply(const AddressedMad& addressed, const rmpp::Fields& fields) {
    output_.push_back({addressed.agent, addressed.address, reply_to(addressed.mad, fields)});
}

bool Dispatcher::is_short_of_room() const {
    std::size_t held = 0;
    for (const auto& [key, incoming] : incoming_) held += incoming.segments.size();
    return incoming_.size() > max_incoming || held > max_incoming_bytes;
}

void Dispatcher::expire_incoming(Time now) {
    std::erase_if(incoming_, [&](const auto& entry) {
        const Incoming& incoming = entry.second;
        if (incoming.deadline > now) return false;
        if (!incoming.segments.is_done())
            reply(incoming.first, stop_or_abort(rmpp::Reason::too_long));
        return true;
    });
}

}  // namespace softhca::transport::mad
