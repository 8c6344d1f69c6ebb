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

Refusal Reassembly::accept(const Packet& packet, Bytes payload) {
    const MessageType message =
        opcodes::sends.contains(packet.opcode) ? MessageType::send : MessageType::write;
    if (const Refusal refusal = check_sequence(message, packet.opcode, payload.size())) {
        return refusal;
    }
    if (is_between_messages()) offset_ = 0;
    const bool is_send = message == MessageType::send;
    if (const Refusal refusal =
            is_send ? accept_send(packet, payload) : accept_write(packet, payload)) {
        return refusal;
    }
    offset_ += static_cast<std::uint32_t>(payload.size());

    message_ = opcodes::unfinished.contains(packet.opcode) ? message : MessageType::none;
    if (!is_between_messages()) return {};
    host_.count_received(offset_);
    if (is_send || opcodes::with_immediate.contains(packet.opcode)) {
        complete_receive(packet, is_send ? Operation::receive : Operation::write_received);
    }
    return {};
}

// Only a Middle or Last packet of the same kind may follow a First (check_op_seq in Linux's
// rxe_resp.c), and each packet but the last carries exactly one MTU.
Refusal Reassembly::check_sequence(MessageType message, Opcode opcode, std::size_t size) const {
    if (message_ != (opcodes::continuations.contains(opcode) ? message : MessageType::none)) {
        return invalid("a packet's opcode does not follow from the one before");
    }
    if (opcodes::unfinished.contains(opcode) ? size != attributes_.mtu : size > attributes_.mtu) {
        return invalid(
            "a packet of {} bytes does not fit the path MTU of {}; both ends need the same", size,
            attributes_.mtu);
    }
    return {};
}

Refusal Reassembly::accept_send(const Packet& packet, Bytes payload) {
    if (!claim_receive()) return no_receive;
    const std::uint64_t room =
        std::min<std::uint64_t>(total_length(receive_.ranges()), max_message_size);
    if (offset_ + payload.size() > room) {
        return {Refusal::Kind::receive_too_small,
                "a message of at least {} bytes is longer than its receive's buffer of {}",
                {offset_ + payload.size(), room}};
    }
    Memory& memory = host_.memory();
    if (opcodes::with_invalidate.contains(packet.opcode) && !memory.invalidate(packet.immediate)) {
        return {Refusal::Kind::access_violation, "a send names a key that cannot be invalidated"};
    }
    if (payload.empty()) return {};

    const bool is_first = !opcodes::continuations.contains(packet.opcode);
    if (is_first && !permits(memory, Access::receive, receive_.ranges())) return unwritable_receive;
    if (!scatter(memory, Access::receive, receive_.ranges(), offset_, payload)) {
        return unwritable_receive;
    }
    return {};
}

Refusal Reassembly::accept_write(const Packet& packet, Bytes payload) {
    if (!attributes_.allows_write) {
        return invalid("a write arrived, but qp_access_flags lacks IBV_ACCESS_REMOTE_WRITE");
    }
    const bool is_first = !opcodes::continuations.contains(packet.opcode);
    const bool is_last = !opcodes::unfinished.contains(packet.opcode);
    if (is_first) target_ = packet.remote;
    const auto size = static_cast<std::uint32_t>(payload.size());
    const std::uint32_t rest = target_.length - offset_;
    if (target_.length > max_message_size || (is_last ? size != rest : size >= rest)) {
        return invalid("a write's packets, with {} bytes so far, do not add up to its length of {}",
                       offset_ + payload.size(), target_.length);
    }
    if (opcodes::with_immediate.contains(packet.opcode) && !claim_receive()) return no_receive;
    if (size == 0) return {};  // an empty write needs no key (rxe_resp.c, check_rkey)

    Memory& memory = host_.memory();
    if (is_first && !is_last && !memory.permits(Access::remote_write, target_))
        return forbidden_write;
    if (!memory.write(Access::remote_write, target_.part(offset_, size), payload.data())) {
        return forbidden_write;
    }
    return {};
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

bool Reassembly::fail_receive(Status status) {
    message_ = MessageType::none;
    if (!std::exchange(has_receive_, false)) return false;
    host_.complete({.id = receive_.id, .status = status, .operation = Operation::receive});
    return true;
}

}  // namespace softhca::transport
