// Only what was lost is sent again. Packets that come early wait in front of the responder, which
// so still sees them in order, and each is reported in a selective acknowledgement.
//
// That is an acknowledgement of the reserved kind: its PSN is the early packet's, and its MSN the
// PSN that is missing. Any other requester ignores it, and recovers by its time-out.

#include <deque>
#include <unordered_map>
#include <utility>
#include <vector>

#include "transport/design/recovery.hpp"

namespace softhca::transport::recovery {
namespace {

class SelectiveRepeat final : public Recovery {
public:
    SelectiveRepeat(const Arguments& /*given*/, const Halves& halves) : Recovery(halves) {}

    void receive_request(const Packet& request, Bytes payload) override {
        const std::uint32_t lead = request.psn.since(responder_.expected_psn());
        if (lead > 0 && lead < max_out_of_order) return keep(request, payload);
        pass_on(request, payload);
        while (auto next = early_.extract(responder_.expected_psn().value())) {
            next.mapped().packet.ack_request = true;  // the requester's window may be full
            pass_on(next.mapped().packet, next.mapped().payload);
        }
    }

    void receive_response(const Packet& response, Bytes payload) override {
        const bool is_selective =
            response.opcode == Opcode::acknowledge &&
            Syndrome::decode(response.syndrome).kind == Syndrome::Kind::reserved;
        if (is_selective) {
            requester_.receive(attributes_.packet(Opcode::acknowledge, Psn(response.msn) - 1), {});
        } else {
            requester_.receive(response, payload);
        }
        forget_acknowledged();
        if (is_selective) note_arrival(response.psn);
    }

    std::size_t early_packets() const override { return early_.size(); }

    void on_timeout() override {
        holes_.clear();
        to_resend_.clear();
    }

    bool wants_to_transmit() const override { return !to_report_.empty() || !to_resend_.empty(); }

    bool transmit(FrameSink& sink) override {
        for (; !to_report_.empty(); to_report_.pop_front()) {
            Packet report = attributes_.packet(Opcode::acknowledge, to_report_.front());
            report.syndrome = Syndrome{Syndrome::Kind::reserved, 0}.encode();
            report.msn = responder_.expected_psn().value();
            if (emit(sink, attributes_.route, report) == Emitted::no_room) return false;
        }
        for (; !to_resend_.empty(); to_resend_.pop_front()) {
            if (!requester_.resend(sink, to_resend_.front())) return false;
        }
        return true;
    }

private:
    /// A packet that is further ahead gets the standard's NAK. This bounds the memory that a peer
    /// can make us hold, and keeps a stale packet of an earlier connection from being held and
    /// executed later.
    static constexpr std::uint32_t max_out_of_order = 8192;

    struct Early {
        Packet packet;
        std::vector<std::uint8_t> payload;
    };

    struct Hole {
        Psn psn;
        Psn next_sent;  ///< if this PSN or a later one arrives first, the retransmission was lost
    };

    void pass_on(const Packet& request, Bytes payload) {
        responder_.receive(request, payload);
        if (request.opcode != Opcode::read_request) return;
        // Drop held packets whose PSNs the read has used, or they would be executed after a wrap.
        std::erase_if(early_, [&](const auto& entry) {
            return Psn(entry.first).since(responder_.expected_psn()) >= max_out_of_order;
        });
    }

    void keep(const Packet& request, Bytes payload) {
        const bool is_known = early_.contains(request.psn.value());
        responder_.note(is_known ? Incident::duplicate_request : Incident::request_out_of_sequence);
        early_[request.psn.value()] = {request, {payload.begin(), payload.end()}};
        if (to_report_.size() < max_out_of_order) to_report_.push_back(request.psn);
    }

    void forget_acknowledged() {
        const Flight flight = requester_.flight();
        const auto is_done = [&](const Hole& hole) {
            return !hole.psn.within(flight.unacked, flight.unsent);
        };
        while (!holes_.empty() && is_done(holes_.front())) holes_.pop_front();
        if (!std::exchange(has_response_, true) ||
            !unreported_.within(flight.unacked, flight.unsent + 1)) {
            unreported_ = flight.unacked;
        }
    }

    void note_arrival(Psn psn) {
        const Flight flight = requester_.flight();
        if (!psn.within(flight.unacked, flight.unsent)) return;
        for (; unreported_.within(flight.unacked, psn + 1); ++unreported_)
            holes_.push_back({unreported_, psn});
        std::erase_if(holes_, [&](const Hole& hole) { return hole.psn == psn; });
        for (Hole& hole : holes_) {
            if (!psn.within(hole.next_sent, flight.unsent)) continue;
            hole.next_sent = flight.unsent;
            to_resend_.push_back(hole.psn);
        }
    }

    // As a responder
    std::unordered_map<std::uint32_t, Early> early_;  ///< by PSN
    std::deque<Psn> to_report_;
    // As a requester
    std::deque<Hole> holes_;     ///< in PSN order
    Psn unreported_;             ///< the first PSN beyond all that the peer has reported
    bool has_response_ = false;  ///< until then, `unreported_` means nothing
    std::deque<Psn> to_resend_;
};

}  // namespace

constinit const RecoveryScheme selective_repeat{"selective-repeat", {}, make_part<SelectiveRepeat>};

}  // namespace softhca::transport::recovery
