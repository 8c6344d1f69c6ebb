#include "transport/design/designed_endpoint.hpp"

#include <array>

#include "transport/wire/ecn.hpp"

namespace softhca::transport {

DesignedEndpoint::DesignedEndpoint(const Attributes& attributes, SendQueue& queue, Host& host)
    : ReliableEndpoint(attributes, queue, host), attributes_(attributes), host_(host) {
    const Design& design = *attributes.design;
    recovery_ =
        design.recovery->create(design.recovery_arguments, {attributes, requester_, responder_});
    if (design.congestion != nullptr) {
        pacer_.emplace(design.congestion->create(design.congestion_arguments, design.line_rate));
    }
}

void DesignedEndpoint::receive(const Frame& frame) {
    if (pacer_) watch_for_congestion(frame);
    if (frame.packet.service == Service::cnp) return;
    if (opcodes::responses.contains(frame.packet.opcode)) {
        recovery_->receive_response(frame.packet, frame.payload);
    } else {
        recovery_->receive_request(frame.packet, frame.payload);
    }
}

void DesignedEndpoint::watch_for_congestion(const Frame& frame) {
    const Packet& packet = frame.packet;
    if (packet.service == Service::cnp) {
        host_.note(Incident::notification_received);
        return pacer_->control().on_notification(host_.now());
    }
    if (packet.opcode == Opcode::acknowledge) {
        const Syndrome::Kind kind = Syndrome::decode(packet.syndrome).kind;
        if (kind == Syndrome::Kind::ack) pacer_->control().on_acknowledgement(host_.now());
        if (Syndrome::is_sequence_nak(packet)) pacer_->control().on_loss(host_.now());
    } else if (ecn_of(frame.network) == Ecn::congested) {
        host_.note(Incident::congestion_mark);
        const Time now = host_.now();
        if (now < next_notification_) return;
        next_notification_ = now + attributes_.design->notification_interval;
        owes_notification_ = true;
    }
}

bool DesignedEndpoint::wants_to_transmit() const {
    return owes_notification_ || responder_.wants_to_transmit() || requester_.wants_to_transmit() ||
           recovery_->wants_to_transmit() || (pacer_ && pacer_->is_holding_back());
}

bool DesignedEndpoint::transmit(FrameSink& sink) {
    if (!pacer_) return send_in_order(sink);
    pacer_->begin(sink, host_.now());  // before any return, or its tick would stay due for ever
    if (owes_notification_ && !send_notification(sink)) return false;
    return send_in_order(*pacer_) || pacer_->is_holding_back();
}

bool DesignedEndpoint::send_in_order(FrameSink& sink) {
    return send_responses(sink) && recovery_->transmit(sink) &&
           (responder_.has_failed() || requester_.transmit(sink));
}

bool DesignedEndpoint::send_notification(FrameSink& sink) {
    static constexpr std::array<std::uint8_t, cnp_payload_size> reserved{};
    Packet packet = attributes_.packet(cnp_opcode, Psn());
    packet.service = Service::cnp;
    packet.becn = true;
    std::uint8_t* room = sink.reserve(frame_size(attributes_.route, packet, reserved.size()),
                                      Traffic::acknowledgement);
    if (room == nullptr) return false;
    FrameWriter frame(room, attributes_.route, packet, reserved.size());
    frame.append(reserved);
    frame.finish();
    sink.commit();
    host_.note(Incident::notification_sent);
    owes_notification_ = false;
    return true;
}

Time DesignedEndpoint::next_tick() const {
    const Time for_pacing = pacer_ ? pacer_->next_tick() : never;
    const Time for_timeout = requester_.next_tick();
    return for_timeout == lazy_tick && for_pacing != never ? for_pacing
                                                           : std::min(for_pacing, for_timeout);
}

void DesignedEndpoint::tick(Time now) {
    if (!requester_.tick(now)) return;
    recovery_->on_timeout();
    if (pacer_) pacer_->control().on_loss(now);
}

}  // namespace softhca::transport
