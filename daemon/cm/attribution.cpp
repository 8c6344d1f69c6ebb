#include "daemon/cm/attribution.hpp"

namespace softhca::fabric::cm {
namespace {

/// A message's IDs of the two ends. Either is 0 if the message does not tell it.
struct EndIds {
    transport::cm::CommunicationId sender = 0;
    transport::cm::CommunicationId receiver = 0;

    static EndIds of(const transport::cm::Req& req) { return {req.local_id, 0}; }
    static EndIds of(const transport::cm::SidrReq& req) { return {req.request_id, 0}; }
    static EndIds of(const transport::cm::SidrRep& rep) { return {0, rep.request_id}; }
    static EndIds of(const auto& message) { return {message.local_id, message.remote_id}; }
};

/// The kernel ends a device's connections before it lets go of the device.
bool is_leave_taking(device::Direction direction, const transport::cm::Message& message) {
    using namespace transport::cm;
    if (direction == device::Direction::in) return std::holds_alternative<Drep>(message);
    return std::holds_alternative<Dreq>(message) || std::holds_alternative<Rej>(message);
}

}  // namespace

Passage Attribution::pass(const device::Adapter& adapter, const transport::cm::Agent& agent,
                          Transit& transit) {
    if (!tap_.catch_up()) return {};
    const auto mad = transport::cm::Mad::parse(transit.datagram.mad);
    transit.is_leave_taking = mad && is_leave_taking(transit.direction, mad->message);
    Program* owner = mad ? program_of(adapter.guid, agent, transit, mad->message) : nullptr;
    const Passage passage = tap_.pass(owner, adapter, transit);
    if (mad && transit.direction == device::Direction::in)
        note_arrival(adapter, owner, transit, mad->message);
    return passage;
}

void Attribution::note_arrival(const device::Adapter& adapter, Program* receiver,
                               const Transit& transit, const transport::cm::Message& message) {
    const bool is_request = std::holds_alternative<transport::cm::Req>(message) ||
                            std::holds_alternative<transport::cm::SidrReq>(message);
    if (!is_request || adapter.is_beyond_port(transit.peer)) return;
    const auto sender = std::visit([](const auto& one) { return EndIds::of(one).sender; }, message);
    if (receiver != nullptr &&
        receiver->condition_of(adapter, transport::Time::clock::now()).is_port_down) {
        lost_to_port_down_.insert(sender);
    } else {
        lost_to_port_down_.erase(sender);
    }
}

Program* Attribution::program_of(std::uint64_t guid, const transport::cm::Agent& agent,
                                 const Transit& transit,
                                 const transport::cm::Message& message) const {
    const transport::NetworkHeader& header = transit.datagram.header;
    const auto ids = std::visit([](const auto& one) { return EndIds::of(one); }, message);
    const bool is_out = transit.direction == device::Direction::out;

    transport::cm::CommunicationId id = is_out ? ids.sender : ids.receiver;
    if (id == 0) {
        id = is_out ? agent.answering(header.destination, ids.receiver)
                    : agent.answering(header.source, ids.sender);
    }
    if (const auto found = programs_.find({guid, id}); found != programs_.end())
        return found->second.get();

    using transport::cm::EventKind;
    const bool is_req = std::holds_alternative<transport::cm::Req>(message);
    if (is_out || !(is_req || std::holds_alternative<transport::cm::SidrReq>(message)))
        return nullptr;
    return listener_of_(guid, {is_req ? EventKind::request : EventKind::sidr_request, 0,
                               header.destination, header.source, message});
}

}  // namespace softhca::fabric::cm
