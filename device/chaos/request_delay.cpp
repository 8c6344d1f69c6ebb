#include "device/chaos/request_delay.hpp"

#include "transport/rc/syndrome.hpp"

namespace softhca::device {

using namespace std::chrono_literals;
using fabric::Freedom;
using transport::Duration;

namespace {

// Stalls start out frequent and grow rare, so that a short test has one and a long test still ends.
constexpr std::uint32_t first_stall_interval = 64;
constexpr std::uint32_t last_stall_interval = 16384;

bool has_buffer_to_fetch(const transport::SendEntry& request) {
    return !request.ranges.empty() && !fetches(request.operation);
}

}  // namespace

RequestDelay::RequestDelay(const transport::Attributes& attributes,
                           const transport::SendQueue& queue, fabric::ChaosChoices& choices)
    : attributes_(attributes),
      queue_(queue),
      choices_(choices),
      stall_interval_(first_stall_interval),
      requests_until_stall_(choices.number(Freedom::stalls, 1, stall_interval_)) {}

bool RequestDelay::note_new_requests(transport::Time now) {
    bool has_buffer = false;
    for (; has_new_requests(); ++seen_) {
        has_buffer |= has_buffer_to_fetch(queue_[seen_]);
        const Duration usual = usual_delay(queue_[seen_]);
        // Only a stall extends a wait, or a stream of posts would keep the queue waiting for ever.
        if (const Duration length = stall(); length > 0s) {
            stall_end_ = std::max(stall_end_, now + length);
            end_ = stall_end_;
        } else if (!is_waiting() && usual > 0s) {
            end_ = now + usual;
        }
    }
    return has_buffer && !choices_.chaos().allows(Freedom::late_fetch);
}

void RequestDelay::cancel() {
    seen_ = queue_.end();
    end_ = transport::never;
}

Duration RequestDelay::usual_delay(const transport::SendEntry& request) {
    Duration delay{};
    if (has_buffer_to_fetch(request) && choices_.takes(Freedom::late_fetch, 0.875))
        delay += choices_.time(Freedom::late_fetch, 20us, 500us);
    if (choices_.takes(Freedom::overtaking, 0.125))
        delay += choices_.time(Freedom::overtaking, 100us, 1ms);
    return delay;
}

Duration RequestDelay::stall() {
    if (!is_reliable(attributes_.service) || --requests_until_stall_ > 0) return {};
    stall_interval_ = std::min(4 * stall_interval_, last_stall_interval);
    requests_until_stall_ = choices_.number(Freedom::stalls, stall_interval_ / 2, stall_interval_);
    if (!choices_.takes(Freedom::stalls)) return {};
    const Duration length = choices_.time(Freedom::stalls, 80ms, 250ms);
    if (attributes_.timeout == 0) return length;  // the QP would wait for ever
    return std::min(length, transport::ack_timeout(attributes_.timeout) * attributes_.retry_count);
}

}  // namespace softhca::device
