#include "daemon/cm/attribution.hpp"

namespace softhca::daemon::cm {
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

/// The kernel closes a removed device's connections before it lets go of the device, so these
/// messages still pass.
bool is_teardown(fabric::Direction direction, const transport::cm::Message& message) {
    using namespace transport::cm;
    if (direction == fabric::Direction::in) return std::holds_alternative<Drep>(message);
    return std::holds_alternative<Dreq>(message) || std::holds_alternative<Rej>(message);
}

}  // namespace

ProgramFilter* Attribution::program_of(const fabric::Adapter& adapter,
                                       const transport::cm::Agent& agent, MadFrame& frame) {
    const auto mad = transport::cm::Mad::parse(frame.datagram.mad);
    if (!mad) return nullptr;
    const transport::cm::Message& message = mad->message;
    frame.is_teardown = is_teardown(frame.direction, message);

    const transport::NetworkHeader& header = frame.datagram.header;
    const auto ids = std::visit([](const auto& one) { return EndIds::of(one); }, message);
    const bool is_out = frame.direction == fabric::Direction::out;
    transport::cm::CommunicationId id = is_out ? ids.sender : ids.receiver;
    if (id == 0) {
        id = is_out ? agent.passive_id(header.destination, ids.receiver)
                    : agent.passive_id(header.source, ids.sender);
    }
    const auto found = programs_.find({adapter.guid, id});
    ProgramFilter* program = found != programs_.end() ? found->second.get() : nullptr;
    const bool is_req = std::holds_alternative<transport::cm::Req>(message);
    if (is_out || !(is_req || std::holds_alternative<transport::cm::SidrReq>(message)))
        return program;

    // A new request belongs to the program that listens for it.
    using transport::cm::EventKind;
    const EventKind kind = is_req ? EventKind::request : EventKind::sidr_request;
    if (program == nullptr)
        program = listener_of_(adapter.guid, {kind, 0, header.destination, header.source, message});
    if (adapter.is_beyond_port(frame.sender)) return program;
    lost_to_port_down_.erase(ids.sender);
    if (program != nullptr && filter_.condition_of(*program, adapter).is_port_down)
        lost_to_port_down_.insert(ids.sender);
    return program;
}

}  // namespace softhca::daemon::cm
