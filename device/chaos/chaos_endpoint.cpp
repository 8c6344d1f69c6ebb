#include "device/chaos/chaos_endpoint.hpp"

#include "transport/factory/make_endpoint.hpp"

namespace softhca::device {

using namespace std::chrono_literals;
using fabric::Freedom;
using transport::Opcode;
using transport::Time;

namespace {

bool continues_message(Opcode opcode) {
    return transport::opcodes::continuations.contains(opcode) ||
           opcode == Opcode::read_response_middle || opcode == Opcode::read_response_last;
}

}  // namespace

ChaosEndpoint::ChaosEndpoint(const transport::Attributes& attributes, transport::SendQueue& queue,
                             transport::Host& host, KeyedMemory& memory, fabric::Chaos& chaos)
    : host_(host),
      is_reliable_(is_reliable(attributes.service)),
      send_choices_(chaos.choices_for_new_work_queue()),
      receive_choices_(chaos.choices_for_new_work_queue()),
      memory_(memory, receive_choices_),
      delay_(attributes, queue, send_choices_),
      inner_(make_endpoint(attributes, queue, *this)) {
    count_payload_as(host);
}

// Sending

void ChaosEndpoint::start_sending(transport::Psn first) {
    inner_->start_sending(first);
    pause_sending(false);
}

void ChaosEndpoint::pause_sending(bool is_paused) {
    may_send_ = !is_paused;
    update_pause();
}

void ChaosEndpoint::update_pause() {
    inner_->pause_sending(!may_send_ || delay_.is_waiting());
}

// An answer that is held back still counts, since the QP then tells its peer to extend the
// time-out.
bool ChaosEndpoint::wants_to_transmit() const {
    if (delay_.has_new_requests() || held_ack_) return true;
    return !must_be_silent() && inner_->wants_to_transmit();
}

bool ChaosEndpoint::transmit(transport::FrameSink& sink) {
    if (delay_.has_new_requests()) {
        if (delay_.note_new_requests(now())) finish_accesses();
        update_pause();
    }
    if (must_be_silent()) return true;
    const bool is_done = inner_->transmit(sink);
    if (!inner_->has_answer_to_send()) memory_.forget_reads();
    held_ack_.reset();
    return is_done;
}

// Receiving

void ChaosEndpoint::receive(const transport::Frame& frame) {
    const transport::Packet& packet = frame.packet;
    const bool was_idle = memory_.queue().empty();
    const transport::Duration delay = continues_message(packet.opcode) ? 0s : begin_message();
    // The packet may release others that came early, and we cannot see where their messages begin.
    memory_.order_all_writes(inner_->early_packets() > 0);
    const transport::Psn expected = inner_->expected_psn();
    inner_->receive(frame);
    const bool is_accepted = packet.psn == expected && inner_->expected_psn() != expected;
    if (packet.opcode == Opcode::read_request && is_accepted) memory_.begin_read(packet.remote);
    if (was_idle) next_step_ = now() + delay + memory_.step_pause();
    release_completions(now());
    if (must_be_silent() && inner_->has_answer_to_send() && !held_ack_) held_ack_.emplace();
}

// Without late-fetch a request cannot wait at its sender, so it is overtaken here.
transport::Duration ChaosEndpoint::begin_message() {
    const bool may_wait =
        memory_.queue().empty() && !receive_choices_.chaos().allows(Freedom::late_fetch);
    const transport::Duration delay = may_wait ? overtaking_delay(receive_choices_, now()) : 0s;
    if (delay > 0s) memory_.wait_for_next_step();
    memory_.begin_message();
    return delay;
}

// What is deferred depends on the SRQ's PD and CQ, so it ends before the host turns to another SRQ.
bool ChaosEndpoint::select_srq(std::uint32_t number) {
    if (std::exchange(srq_number_, number) != number) finish_completions();
    return host_.select_srq(number);
}

bool ChaosEndpoint::claim_receive(transport::Receive& receive) {
    if (!host_.claim_receive(receive)) return false;
    receive_ = receive;
    return true;
}

void ChaosEndpoint::note(transport::Incident incident) {
    if (incident == transport::Incident::duplicate_request) memory_.forget_reads();
    // A retransmission must leave before the next time-out, or the QP would lose a retry.
    if (incident == transport::Incident::ack_timeout) finish_accesses();
    host_.note(incident);
}

// Completing

void ChaosEndpoint::complete(const transport::Completion& completion) {
    if (completion.status == transport::Status::success) {
        try {
            if (completion.operation == transport::Operation::receive)
                memory_.add_junk(receive_.ranges(), completion.length);
            return completions_.add(completion, memory_.barrier(), due_time_of(completion));
        } catch (const std::bad_alloc&) {
            // Completing it at once needs no memory.
        }
    }
    finish_completions();
    host_.complete(completion);
}

// The worst case is a send that completes only after the peer's reply has.
Time ChaosEndpoint::due_time_of(const transport::Completion& completion) {
    constexpr Freedom freedom = Freedom::late_completions;
    const bool is_send = !completion.is_receive();
    fabric::ChaosChoices& choices = is_send ? send_choices_ : receive_choices_;
    const bool must_follow_sends = !choices.chaos().allows(freedom) && completions_.has_sends();
    const Time due = is_send || must_follow_sends ? std::max(now(), delay_.stall_end()) : now();
    const fabric::Use use = choices.use(freedom, 0.25);
    if (use == fabric::Use::none) return due;
    return due + (use == fabric::Use::worst && is_send ? 15ms : choices.time(freedom, 100us, 2ms));
}

void ChaosEndpoint::release_completions(Time now) {
    if (!withholds_completions()) completions_.release(host_, memory_.queue().done(), now);
}

// Time

Time ChaosEndpoint::next_tick() const {
    const DmaQueue& queue = memory_.queue();
    const Time own =
        std::min({delay_.end(),
                  withholds_completions() ? transport::never : completions_.next_due(queue.done()),
                  queue.empty() ? transport::never : next_step_});
    const Time inner = inner_->next_tick();
    return inner == transport::lazy_tick && own != transport::never ? own : std::min(own, inner);
}

void ChaosEndpoint::tick(Time now) {
    if (DmaQueue& queue = memory_.queue(); !queue.empty() && now >= next_step_) {
        queue.run_through(queue.done() + 1);
        next_step_ = now + memory_.step_pause();
    }
    if (now >= delay_.end()) start_requests();
    release_completions(now);
    inner_->tick(now);
}

// Ending the waits

void ChaosEndpoint::finish_accesses() {
    memory_.queue().run_all();
    if (!send_choices_.chaos().allows(Freedom::late_fetch)) start_requests();
}

void ChaosEndpoint::finish_completions() {
    finish_accesses();
    release_completions(transport::never);
}

void ChaosEndpoint::start_requests() {
    delay_.cancel();
    update_pause();
}

void ChaosEndpoint::fail(const transport::Failure& failure) {
    may_send_ = false;
    finish_completions();
    host_.fail(failure);
}

void ChaosEndpoint::flush() {
    may_send_ = false;
    finish_completions();
    start_requests();
    inner_->flush();
}

void ChaosEndpoint::flush_sends() {
    may_send_ = false;
    finish_completions();
    start_requests();
    inner_->flush_sends();
}

void ChaosEndpoint::abandon() {
    memory_.abandon();
    completions_ = {};
    held_ack_.reset();
    stop_counting_payload();
}

}  // namespace softhca::device
