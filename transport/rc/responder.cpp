// The rules cited here by function name are those of Linux's Soft-RoCE responder, rxe_resp.c.
#include "transport/rc/responder.hpp"

#include <algorithm>
#include <utility>

namespace softhca::transport {
namespace {

constexpr Syndrome plain_ack{Syndrome::Kind::ack, no_credit_information};
constexpr Refusal forbidden_read{Refusal::Kind::access_violation, "refused a read"};

Nak nak_for(Refusal::Kind kind) {
    switch (kind) {
    case Refusal::Kind::access_violation: return Nak::remote_access;
    case Refusal::Kind::receive_unwritable: return Nak::remote_operation;
    default: return Nak::invalid_request;
    }
}

Opcode read_response_opcode(bool first, bool last) {
    if (first) return last ? Opcode::read_response_only : Opcode::read_response_first;
    return last ? Opcode::read_response_last : Opcode::read_response_middle;
}

}  // namespace

void Responder::receive(const Packet& request, Bytes payload) {
    if (has_failed_) return;
    switch (classify(request.psn, expected_psn_)) {
    case Arrival::duplicate: return replay(request);
    case Arrival::ahead:
        host_.note(Incident::request_out_of_sequence);
        return nak_once(Syndrome::of(Nak::sequence_error));
    case Arrival::expected: return execute(request, payload);
    }
}

void Responder::flush() {
    reassembly_.fail_receive(Status::flushed);
    if (has_failed_ || responses_.empty()) return;  // a NAK must follow the responses before it
    responses_.clear();
    owed_ = plain_ack;  // they would have acknowledged the messages before them
}

void Responder::restart_message() {
    // After an RNR NAK the packets that follow are ahead, although none was lost.
    if (has_failed_ || has_nakked_ || reassembly_.is_between_messages()) return;
    expected_psn_ = expected_psn_ - reassembly_.bytes_so_far() / attributes_.mtu;
    reassembly_.abandon_message();
}

// New requests

void Responder::execute(const Packet& request, Bytes payload) {
    if (has_nakked_) {
        has_nakked_ = false;
        if (owed_) owed_ = plain_ack;  // an unsent NAK is out of date
    }
    const Refusal refusal = carry_out(request, payload);
    if (refusal.kind == Refusal::Kind::not_ready) {
        nak_once({Syndrome::Kind::rnr_nak, attributes_.min_rnr_timer});
    } else if (refusal) {
        refuse(request.psn, refusal);
    }
}

Refusal Responder::carry_out(const Packet& request, Bytes payload) {
    if (!select_srq(request.xrc_srq)) {
        return {Refusal::Kind::invalid_request,
                "a request names an SRQ that its XRC domain lacks, number {}",
                {request.xrc_srq}};
    }
    const bool is_message = (opcodes::sends | opcodes::writes).contains(request.opcode);
    return is_message ? execute_message(request, payload) : execute_fetch(request);
}

bool Responder::select_srq(std::uint32_t number) {
    return attributes_.service != Service::xrc || host_.select_srq(number);
}

Refusal Responder::execute_message(const Packet& request, Bytes payload) {
    if (const Refusal refusal = reassembly_.accept(request, payload)) return refusal;
    ++expected_psn_;
    if (reassembly_.is_between_messages()) ++msn_;
    if (request.ack_request) owed_ = plain_ack;
    return {};
}

Refusal Responder::execute_fetch(const Packet& request) {
    if (!reassembly_.is_between_messages()) {
        return {Refusal::Kind::invalid_request, "a read or atomic arrived inside another message"};
    }
    if (std::ranges::count(responses_, false, &Response::is_replay) >=
        attributes_.max_dest_rd_atomic) {
        return {
            Refusal::Kind::invalid_request,
            "more reads and atomics arrived at once than max_dest_rd_atomic allows, which is {}",
            {attributes_.max_dest_rd_atomic}};
    }
    responses_.reserve(responses_.size() + 1);  // if this fails, the request has had no effect
    Response response = response_to(request);
    const bool is_read = request.opcode == Opcode::read_request;
    if (const Refusal refusal =
            is_read ? check_read(request.remote) : run_atomic(request, response)) {
        return refusal;
    }
    expected_psn_ = response.end_psn;
    response.msn = ++msn_;
    response.new_bytes = is_read ? request.remote.length : atomic_size;
    responses_.push_back(response);
    owed_.reset();  // the response acknowledges all before it
    return {};
}

// An operation that the QP does not allow is an invalid request (check_op_valid), whereas one that
// the region does not allow is an access violation. An empty read needs no key (check_rkey).
Refusal Responder::check_read(const Sge& range) {
    if (!attributes_.allows_read) {
        return {Refusal::Kind::invalid_request,
                "a read arrived, but qp_access_flags lacks IBV_ACCESS_REMOTE_READ"};
    }
    if (range.length > max_message_size) {
        return {Refusal::Kind::invalid_request,
                "a read asks for {} bytes, more than 1 GiB",
                {range.length}};
    }
    if (range.length > 0 && !host_.memory().permits(Access::remote_read, range))
        return forbidden_read;
    return {};
}

Refusal Responder::run_atomic(const Packet& request, Response& response) {
    if (!attributes_.allows_atomic) {
        return {Refusal::Kind::invalid_request,
                "an atomic arrived, but qp_access_flags lacks IBV_ACCESS_REMOTE_ATOMIC"};
    }
    if (request.remote.address % atomic_size != 0) {  // process_atomic
        return {Refusal::Kind::invalid_request,
                "an atomic's address is not a multiple of 8, but {} past one",
                {request.remote.address % atomic_size}};
    }
    response.original = host_.memory().atomic(request.opcode, request.remote, request.operands);
    if (!response.original) return {Refusal::Kind::access_violation, "refused an atomic"};
    atomic_results_[atomics_run_++ % atomic_results_.size()] = {request.psn, *response.original};
    return {};
}

// Duplicates

void Responder::replay(const Packet& request) {
    host_.note(Incident::duplicate_request);
    // A repeated read runs again. A repeated atomic gets its saved result, and any other request
    // is only acknowledged (duplicate_request).
    if (request.opcode == Opcode::read_request) {
        if (attributes_.packets_for(request.remote.length) > expected_psn_.since(request.psn))
            return;
        select_srq(request.xrc_srq);  // if the SRQ is gone, check_read refuses every key
        if (const Refusal refusal = check_read(request.remote)) return refuse(request.psn, refusal);
        queue_replay(response_to(request));
    } else if (opcodes::atomics.contains(request.opcode)) {
        Response response = response_to(request);
        response.original = saved_result(request.psn);
        if (response.original) queue_replay(response);
    } else if (!owed_) {
        owed_ = plain_ack;
    }
}

void Responder::queue_replay(Response response) {
    response.is_replay = true;
    const auto age = [this](Psn psn) { return expected_psn_.since(psn); };
    const auto place = std::ranges::find_if(responses_, [&](const Response& queued) {
        return age(queued.end_psn) <= age(response.end_psn);
    });
    if (place != responses_.end() && place->end_psn == response.end_psn) {
        response.new_bytes = place->new_bytes;
        if (age(response.next_psn) > age(place->next_psn)) *place = response;
    } else if (responses_.size() < 2 * max_rd_atomic_limit) {
        responses_.insert(place, response);
    }
}

std::optional<std::uint64_t> Responder::saved_result(Psn psn) const {
    const auto kept = std::min<std::uint64_t>(atomics_run_, attributes_.max_dest_rd_atomic);
    for (std::uint64_t back = 1; back <= kept; ++back) {
        const AtomicResult& result =
            atomic_results_[(atomics_run_ - back) % atomic_results_.size()];
        if (result.psn == psn) return result.original;
    }
    return std::nullopt;
}

// Refusing

// A gap gets one NAK, and later packets are dropped until the expected one arrives (check_psn).
void Responder::nak_once(Syndrome syndrome) {
    if (has_nakked_) return;
    has_nakked_ = true;
    owed_ = syndrome;
}

void Responder::refuse(Psn psn, const Refusal& refusal) {
    std::erase_if(responses_, [&](const Response& response) {
        return classify(response.next_psn, psn) != Arrival::duplicate;
    });
    expected_psn_ = psn;
    owed_ = Syndrome::of(nak_for(refusal.kind));
    if (std::exchange(has_failed_, true)) return;  // a queued read response has failed as well

    if (reassembly_.fail_receive(refusal.receive_status())) {
        host_.fail(refusal.as_failure(refusal.receive_status()));
    } else if (refusal.kind == Refusal::Kind::access_violation) {
        host_.fail(refusal.as_failure(Status::success, FailureEvent::access_violation));
    } else {
        host_.fail(refusal.as_failure(Status::success, FailureEvent::invalid_request));
    }
}

// Answering

bool Responder::transmit(FrameSink& sink) {
    while (!responses_.empty()) {
        Response& response = responses_.front();
        switch (emit_response(sink, response)) {
        case Emitted::no_room: return false;
        case Emitted::memory_fault: refuse(response.next_psn, forbidden_read); break;
        case Emitted::sent:
            if (response.next_psn != response.end_psn) break;
            host_.count_sent(response.new_bytes);
            responses_.erase(responses_.begin());
            break;
        }
    }
    if (!owed_) return true;
    const Packet packet =
        acknowledgement(owed_->kind == Syndrome::Kind::ack ? ack_with_credits() : *owed_);
    if (emit(sink, attributes_.route, packet) == Emitted::no_room) return false;
    owed_.reset();
    return true;
}

Responder::Response Responder::response_to(const Packet& request) const {
    return {.next_psn = request.psn,
            .end_psn = request.psn + attributes_.packets_for(request.remote.length),
            .rest = request.remote,
            .msn = msn_,
            .xrc_srq = request.xrc_srq};
}

Emitted Responder::emit_response(FrameSink& sink, Response& response) {
    const bool last = response.next_psn + 1 == response.end_psn;
    const Opcode opcode = response.original ? Opcode::atomic_acknowledge
                                            : read_response_opcode(!response.has_begun, last);
    Packet packet = attributes_.packet(opcode, response.next_psn);
    packet.syndrome = ack_with_credits().encode();
    packet.msn = response.msn % Psn::modulus;
    packet.original = response.original.value_or(0);

    const std::uint32_t size =
        response.original ? 0 : std::min(response.rest.length, attributes_.mtu);
    const Emitted emitted = emit(sink, attributes_.route, packet, size, [&](FrameWriter& frame) {
        return select_srq(response.xrc_srq) &&
               host_.memory().read(Access::remote_read, response.rest.part(0, size), frame);
    });
    if (emitted == Emitted::sent) {
        ++response.next_psn;
        response.rest = response.rest.part(size, response.rest.length - size);
        response.has_begun = has_responded_ = true;
    }
    return emitted;
}

Packet Responder::acknowledgement(Syndrome syndrome) const {
    const bool is_ack = syndrome.kind == Syndrome::Kind::ack;
    Packet packet =
        attributes_.packet(Opcode::acknowledge, is_ack ? expected_psn_ - 1 : expected_psn_);
    packet.syndrome = syndrome.encode();
    packet.msn = msn_ % Psn::modulus;
    return packet;
}

Syndrome Responder::ack_with_credits() const {
    const std::optional<std::uint32_t> receives = host_.free_receives();
    return {Syndrome::Kind::ack, receives ? credit_code(*receives) : no_credit_information};
}

std::optional<Packet> Responder::last_acknowledgement() const {
    if (msn_ == 0) return std::nullopt;
    return acknowledgement(plain_ack);
}

}  // namespace softhca::transport
