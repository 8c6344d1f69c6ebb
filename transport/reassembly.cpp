#include "transport/reassembly.hpp"

#include <algorithm>
#include <utility>

namespace softhca::transport {
namespace {

constexpr Refusal no_receive{Refusal::Kind::not_ready, "no receive is posted"};
constexpr Refusal unwritable_receive{Refusal::Kind::receive_unwritable,
                                     "the receive's buffer may not be written"};
constexpr Refusal forbidden_write{Refusal::Kind::access_violation, "refused a write"};

constexpr Refusal invalid(std::string_view reason, std::uint64_t first = 0,
                          std::uint64_t second = 0) {
    return {Refusal::Kind::invalid_request, reason, {first, second}};
}

}  // namespace

Status Refusal::receive_status() const {
    switch (kind) {
    case Kind::receive_too_small: return Status::local_length_error;
    case Kind::receive_unwritable: return Status::local_protection_error;
    case Kind::access_violation: return Status::local_access_error;
    default: return Status::remote_invalid_request;
    }
}

bool Reassembly::accept(const Packet& packet, const Bytes& payload) {
    if (attributes_.short_path == ShortPath::on && is_between_messages() && !payload.empty() &&
        payload.size() <= attributes_.mtu) [[likely]] {
        if (packet.opcode == Opcode::write_only) [[likely]]
            return accept_write_only(packet, payload);
        if (packet.opcode == Opcode::send_only) return accept_send_only(packet, payload);
    }
    return accept_any(packet, payload);
}

bool Reassembly::accept_write_only(const Packet& packet, const Bytes& payload) {
    if (!attributes_.allows_write || packet.remote.length != payload.size()) [[unlikely]]
        return accept_any(packet, payload);
    if (!memory_.write(Access::remote_write, packet.remote, payload))
        return refuse(forbidden_write);
    host_.count_received(payload.size());
    return true;
}

bool Reassembly::accept_send_only(const Packet& packet, const Bytes& payload) {
    if (!claim_receive()) return refuse(no_receive);
    const Sge& buffer = receive_.storage.front();
    if (receive_.sge_count != 1 || payload.size() > buffer.length) [[unlikely]]
        return accept_any(packet, payload);
    if (!memory_.write(Access::receive, buffer, payload)) return refuse(unwritable_receive);
    has_receive_ = false;
    host_.count_received(payload.size());
    host_.complete_receive(receive_.id, static_cast<std::uint32_t>(payload.size()),
                           packet.solicited);
    return true;
}

bool Reassembly::accept_any(const Packet& packet, const Bytes& payload) {
    const Opcode opcode = packet.opcode;
    const bool is_send = opcodes::sends.contains(opcode);
    const MessageType message = is_send ? MessageType::send : MessageType::write;
    if (!check_sequence(message, opcode, payload.size())) return false;
    if (is_between_messages()) offset_ = 0;
    if (!(is_send ? accept_send(packet, payload) : accept_write(packet, payload))) return false;
    offset_ += static_cast<std::uint32_t>(payload.size());

    message_ = opcodes::unfinished.contains(opcode) ? message : MessageType::none;
    if (!is_between_messages()) return true;
    host_.count_received(offset_);
    if (is_send || opcodes::with_immediate.contains(opcode)) {
        complete_receive(packet, is_send ? Operation::receive : Operation::write_received);
    }
    return true;
}

// Only a Middle or Last packet of the same kind may follow a First (check_op_seq in Linux's
// rxe_resp.c), and each packet but the last carries exactly one MTU.
bool Reassembly::check_sequence(MessageType message, Opcode opcode, std::size_t size) {
    if (message_ != (opcodes::continuations.contains(opcode) ? message : MessageType::none))
        return refuse(invalid("a packet's opcode does not follow from the one before"));
    if (opcodes::unfinished.contains(opcode) ? size != attributes_.mtu : size > attributes_.mtu) {
        return refuse(
            invalid("a packet of {} bytes does not fit the path MTU of {}; both ends need the same",
                    size, attributes_.mtu));
    }
    return true;
}

bool Reassembly::accept_send(const Packet& packet, const Bytes& payload) {
    if (!claim_receive()) return refuse(no_receive);
    const std::uint64_t room =
        std::min<std::uint64_t>(total_length(receive_.ranges()), max_message_size);
    if (offset_ + payload.size() > room) {
        return refuse({Refusal::Kind::receive_too_small,
                       "a message of at least {} bytes is longer than its receive's buffer of {}",
                       {offset_ + payload.size(), room}});
    }
    if (opcodes::with_invalidate.contains(packet.opcode) && !memory_.invalidate(packet.immediate)) {
        return refuse(
            {Refusal::Kind::access_violation, "a send names a key that cannot be invalidated"});
    }
    return payload.empty() ||
           place(memory_, Access::receive, receive_.ranges(), offset_, payload) ||
           refuse(unwritable_receive);
}

bool Reassembly::accept_write(const Packet& packet, const Bytes& payload) {
    if (!attributes_.allows_write)
        return refuse(
            invalid("a write arrived, but qp_access_flags lacks IBV_ACCESS_REMOTE_WRITE"));
    const bool is_first = !opcodes::continuations.contains(packet.opcode);
    const bool is_last = !opcodes::unfinished.contains(packet.opcode);
    if (is_first) target_ = packet.remote;
    const auto size = static_cast<std::uint32_t>(payload.size());
    const std::uint32_t rest = target_.length - offset_;
    if (target_.length > max_message_size || (is_last ? size != rest : size >= rest)) {
        return refuse(
            invalid("a write's packets, with {} bytes so far, do not add up to its length of {}",
                    offset_ + payload.size(), target_.length));
    }
    if (opcodes::with_immediate.contains(packet.opcode) && !claim_receive())
        return refuse(no_receive);
    if (size == 0) return true;  // an empty write needs no key (rxe_resp.c, check_rkey)

    // The first packet has the whole target checked.
    const Sge range = is_first ? target_ : target_.part(offset_, size);
    return memory_.write(Access::remote_write, range, payload) || refuse(forbidden_write);
}

bool Reassembly::claim_receive() {
    has_receive_ = has_receive_ || host_.claim_receive(receive_);
    return has_receive_;
}

void Reassembly::complete_receive(const Packet& last, Operation operation) {
    has_receive_ = false;
    const Extra extra = extra_of(last.opcode);
    host_.complete({.id = receive_.id,
                    .operation = operation,
                    .extra = extra,
                    .solicited = last.solicited,
                    .length = offset_,
                    .immediate = extra != Extra::none ? last.immediate : 0});
}

bool Reassembly::refuse(const Refusal& why) {
    refusal_ = why;
    return false;
}

bool Reassembly::fail_receive(Status status) {
    message_ = MessageType::none;
    if (!std::exchange(has_receive_, false)) return false;
    host_.complete({.id = receive_.id, .status = status, .operation = Operation::receive});
    return true;
}

}  // namespace softhca::transport
