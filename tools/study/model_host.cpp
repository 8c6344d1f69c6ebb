#include "tools/study/model_host.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "os/text.hpp"
#include "transport/factory/make_endpoint.hpp"

namespace softhca::study {

ModelQp::ModelQp(const sim::Network& network, const transport::Attributes& attributes,
                 std::uint32_t depth, GoodputMeter& meter, Listener on_success)
    : network_(network),
      attributes_(attributes),
      sends_(depth, 1, 0),
      endpoint_(transport::make_endpoint(attributes_, sends_, *this)),
      meter_(meter),
      on_success_(std::move(on_success)) {
    endpoint_->start_receiving({});
    endpoint_->start_sending({});
}

void ModelQp::post(const transport::SendRequest& request, std::uint32_t size) {
    if (!has_failed_) sends_.post(request, std::array{Sge{.length = size}});
}

void ModelQp::receive(const Frame& frame, const Period& on_link) {
    if (has_failed_) return;
    last_received = on_link.end;
    // An out-of-order packet counts when it arrives. Otherwise filling a gap would count many at
    // once.
    const auto accepted = [this] { return written_packets_ + endpoint_->early_packets(); };
    const std::size_t before = accepted();
    const transport::Psn expected = endpoint_->expected_psn();
    endpoint_->receive(frame);
    if (accepted() > before) meter_.count(frame, on_link);
    const bool has_gone_back =
        classify(endpoint_->expected_psn(), expected) == transport::Arrival::duplicate;
    if (has_gone_back) meter_.discard_attempt();
}

bool ModelQp::claim_receive(transport::Receive& receive) {
    receive.sge_count = 1;
    receive.storage[0] = {.length = std::numeric_limits<std::int32_t>::max()};
    return true;
}

void ModelQp::complete(const transport::Completion& completion) {
    if (completion.status == transport::Status::success && !completion.is_receive())
        on_success_(completion);
}

void ModelQp::note(transport::Incident incident) {
    if (incident == transport::Incident::retransmission) ++counts.retransmissions;
    if (incident == transport::Incident::ack_timeout) ++counts.timeouts;
    if (incident == transport::Incident::notification_received) ++counts.notifications;
}

bool ModelQp::read(Access /*access*/, const Sge& range, transport::FrameWriter& out) {
    static constexpr std::array<std::uint8_t, transport::max_mtu> zeros{};
    out.append(Bytes(zeros).first(range.length));
    return true;
}

bool ModelQp::write(Access /*access*/, const Sge& /*range*/, Bytes /*bytes*/) {
    ++written_packets_;
    return true;
}

ModelHost::ModelHost(sim::Network& network, std::uint32_t number)
    : network_(network),
      number_(number),
      address_(*IpAddress::parse(os::text("198.51.100.", number + 1))) {
    network.attach(*this, address_);
}

void ModelHost::receive(const Frame& frame) {
    qps_[frame.packet.destination_qp - first_qpn]->receive(frame, time_on_link(frame));
    last_arrival_ = network_.now();
    has_work_ = true;
}

/// Returns when the frame occupied the link. Time passes in whole nanoseconds, and rounding must
/// neither shorten a frame nor make two overlap.
Period ModelHost::time_on_link(const Frame& frame) const {
    constexpr Duration least{1};
    const Time now = network_.now();
    const Duration length =
        transport::time_on_wire(frame.bytes().size(), network_.conditions.line_rate) + least;
    return {now - std::clamp(now - last_arrival_, least, length), now};
}

void ModelHost::transmit(FrameSink& sink) {
    const auto is_link_free = [&] { return sink.reserve(1, transport::Traffic::data) != nullptr; };
    if (!std::exchange(has_work_, false) && !(awaits_link_ && is_link_free())) return;

    awaits_link_ = false;
    next_tick_ = transport::never;
    const std::size_t first = next_in_turn_;
    for (std::size_t turn = first; turn < first + qps_.size(); ++turn) {
        transport::Endpoint* endpoint = qps_[turn % qps_.size()]->endpoint();
        if (endpoint == nullptr) continue;
        if (endpoint->wants_to_transmit()) {
            const bool was_free = is_link_free();
            awaits_link_ |= !endpoint->transmit(sink);
            if (was_free && !is_link_free()) next_in_turn_ = (turn + 1) % qps_.size();
        }
        next_tick_ = std::min(next_tick_, endpoint->next_tick());
    }
}

void ModelHost::tick(Time now) {
    for (const ModelQp* qp : qps_) {
        transport::Endpoint* endpoint = qp->endpoint();
        if (endpoint != nullptr && endpoint->next_tick() <= now) endpoint->tick(now);
    }
    has_work_ = true;
}

}  // namespace softhca::study
