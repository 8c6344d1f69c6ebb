#pragma once

#include <memory>

#include "device/chaos/chaos_memory.hpp"
#include "device/chaos/held_completions.hpp"
#include "device/chaos/request_delay.hpp"
#include "device/port/delayed_ack.hpp"
#include "transport/endpoint.hpp"

namespace softhca::device {

/// A QP's transport under --chaos. It wraps the ordinary endpoint, and is that endpoint's host. So
/// it can defer what the endpoint starts, writes and completes, and the endpoint knows nothing of
/// it. The QP's lock guards it.
///
/// These orders hold under every freedom:
/// - A completion waits for all data that arrived before it.
/// - While any access is deferred, a reliable QP sends nothing. So an acknowledgement follows its
///   data into memory, and a fenced request finds the data of the read before it.
class ChaosEndpoint final : public transport::Endpoint, transport::Host {
public:
    ChaosEndpoint(const transport::Attributes& attributes, transport::SendQueue& queue,
                  transport::Host& host, KeyedMemory& memory, fabric::Chaos& chaos);

    /// Makes all deferred accesses now, after which transmit() may have more to send. Only
    /// late-fetch keeps requests waiting beyond this.
    void finish_accesses();
    /// Ends the wait of the requests that have been posted.
    void start_requests();
    /// In a forked child.
    void abandon();

    // transport::Endpoint
    void start_receiving(transport::Psn expected) override { inner_->start_receiving(expected); }
    void start_sending(transport::Psn first) override;
    void pause_sending(bool is_paused) override;
    bool is_drained() const override { return inner_->is_drained() && !completions_.has_sends(); }
    transport::Psn expected_psn() const override { return inner_->expected_psn(); }
    transport::Psn next_psn() const override { return inner_->next_psn(); }
    transport::SendStatus send_status() const override { return inner_->send_status(); }
    void receive(const transport::Frame& frame) override REQUIRES_SHARED(the_object_lock);
    bool wants_to_transmit() const override;
    const transport::UdDestination* next_destination() const override {
        return inner_->next_destination();
    }
    bool transmit(transport::FrameSink& sink) override;
    transport::Time next_tick() const override;
    void tick(transport::Time now) override;
    void extend_timeout_for(transport::LinkBacklog& link) override {
        inner_->extend_timeout_for(link);
    }
    bool has_answer_to_send() const override { return inner_->has_answer_to_send(); }
    void flush() override;
    void flush_sends() override;
    std::optional<transport::Packet> last_acknowledgement() const override {
        return inner_->last_acknowledgement();
    }

private:
    // transport::Host
    transport::Memory& memory() override { return memory_; }
    bool select_srq(std::uint32_t number) override;
    bool claim_receive(transport::Receive& receive) override;
    std::uint32_t free_receives() const override { return host_.free_receives(); }
    void complete(const transport::Completion& completion) override
        REQUIRES_SHARED(the_object_lock);
    transport::Time now() const override { return host_.now(); }
    void note(transport::Incident incident) override;
    void fail(const transport::Failure& failure) override;

    bool must_be_silent() const { return is_reliable_ && !memory_.queue().empty(); }
    /// A program may be killed as soon as it has seen a completion, so that waits for the same
    /// accesses as the acknowledgement does. A read that has been passed is the exception.
    bool withholds_completions() const {
        return is_reliable_ && memory_.barrier() > memory_.queue().done();
    }
    /// Returns for how long the message lets other QPs overtake it.
    transport::Duration begin_message() REQUIRES_SHARED(the_object_lock);
    transport::Time due_time_of(const transport::Completion& completion);
    void release_completions(transport::Time now);
    void finish_completions();
    /// Pauses the inner endpoint unless both the QP's state and the delay let it send.
    void update_pause();

    transport::Host& host_;
    const bool is_reliable_;
    // These are two, or a send and the peer's receive would be held back for just as long.
    fabric::ChaosChoices send_choices_;
    fabric::ChaosChoices receive_choices_;
    ChaosMemory memory_;
    RequestDelay delay_;
    HeldCompletions completions_;
    transport::Time next_step_;   ///< of the DmaQueue, unless that is empty
    transport::Receive receive_;  ///< the latest that was claimed
    std::uint32_t srq_number_ = 0;
    bool may_send_ = false;  ///< by the QP's state
    std::optional<HeldAck> held_ack_;
    std::unique_ptr<transport::Endpoint> inner_;
};

}  // namespace softhca::device
