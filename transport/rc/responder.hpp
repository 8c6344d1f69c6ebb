#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "transport/attributes.hpp"
#include "transport/emit.hpp"
#include "transport/host.hpp"
#include "transport/rc/syndrome.hpp"
#include "transport/reassembly.hpp"

namespace softhca::transport {

/// The receiving half of an RC QP. It carries out each request once and in order. Pending ACKs and
/// responses are kept as state and not as frames, so receiving never waits for room on the link.
class Responder {
public:
    Responder(const Attributes& attributes, Host& host)
        : attributes_(attributes), host_(host), reassembly_(attributes, host) {
        responses_.reserve(max_rd_atomic_limit);  // only replays need more
    }

    void start(Psn expected) { expected_psn_ = expected; }
    Psn expected_psn() const { return expected_psn_; }
    bool has_failed() const { return has_failed_; }

    void receive(const Packet& request, Bytes payload);

    bool wants_to_transmit() const { return owed_ || !responses_.empty(); }
    bool transmit(FrameSink& sink);
    /// Whether a response has left since the last call.
    bool take_has_responded() { return std::exchange(has_responded_, false); }

    void flush();
    /// For go-back-0: expects the partly received message again from its first packet.
    void restart_message();
    std::optional<Packet> last_acknowledgement() const;
    /// Lets a recovery scheme count a request that it holds back.
    void note(Incident incident) { host_.note(incident); }

private:
    /// The unsent part of the answer to a read or an atomic.
    struct Response {
        Psn next_psn;
        Psn end_psn;
        Sge rest;                               ///< of a read
        std::optional<std::uint64_t> original;  ///< of an atomic
        std::uint32_t msn = 0;
        std::uint32_t xrc_srq = 0;
        std::uint32_t new_bytes = 0;  ///< to be counted as sent; 0 for a replay
        bool has_begun = false;
        bool is_replay = false;
    };

    struct AtomicResult {
        Psn psn;
        std::uint64_t original = 0;
    };

    void execute(const Packet& request, Bytes payload);
    Refusal carry_out(const Packet& request, Bytes payload);
    bool select_srq(std::uint32_t number);
    Refusal execute_message(const Packet& request, Bytes payload);
    [[gnu::noinline]] Refusal execute_fetch(const Packet& request);
    Refusal check_read(const Sge& range);
    Refusal run_atomic(const Packet& request, Response& response);

    [[gnu::cold, gnu::noinline]] void replay(const Packet& request);
    void queue_replay(Response response);
    std::optional<std::uint64_t> saved_result(Psn psn) const;

    void nak_once(Syndrome syndrome);
    [[gnu::cold, gnu::noinline]] void refuse(Psn psn, const Refusal& refusal);

    Response response_to(const Packet& request) const;
    Emitted emit_response(FrameSink& sink, Response& response);
    Packet acknowledgement(Syndrome syndrome) const;
    Syndrome ack_with_credits() const;

    const Attributes& attributes_;
    Host& host_;

    Psn expected_psn_;
    std::uint32_t msn_ = 0;
    bool has_nakked_ = false;
    bool has_failed_ = false;
    bool has_responded_ = false;
    std::optional<Syndrome> owed_;     ///< the pending ACK or NAK, sent after the responses
    std::vector<Response> responses_;  ///< in PSN order
    std::uint64_t atomics_run_ = 0;
    Reassembly reassembly_;
    std::array<AtomicResult, max_rd_atomic_limit> atomic_results_;
};

}  // namespace softhca::transport
