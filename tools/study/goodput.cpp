#include "tools/study/goodput.hpp"

#include <algorithm>
#include <utility>

namespace softhca::study {

double Period::share_in(const Period& other) const {
    const Duration overlap = std::min(end, other.end) - std::max(begin, other.begin);
    return std::chrono::duration<double>(std::max(overlap, Duration::zero())) / (end - begin);
}

Time Timeline::start_of(int sample) const {
    return whole.begin + (whole.end - whole.begin) * sample / samples;
}

DeliveredBytes& DeliveredBytes::operator+=(const DeliveredBytes& more) {
    measured += more.measured;
    for (const auto& [sample, bytes] : more.by_sample) by_sample[sample] += bytes;
    return *this;
}

void GoodputMeter::count(const transport::Frame& frame, const Period& on_link) {
    const bool is_first = !transport::opcodes::continuations.contains(frame.packet.opcode);
    if (is_first && attempt_length_ > 0) {
        earlier_messages_ += std::exchange(attempt_, {});
        attempt_length_ = longest_discarded_ = 0;
    }
    attempt_length_ += frame.payload.size();

    const auto size = static_cast<double>(frame.payload.size());
    attempt_.measured += size * on_link.share_in(timeline_.measured);
    while (timeline_.start_of(sample_ + 1) <= on_link.begin) ++sample_;
    for (int i = sample_; i < Timeline::samples && timeline_.start_of(i) < on_link.end; ++i) {
        attempt_.by_sample[i] +=
            size * on_link.share_in({timeline_.start_of(i), timeline_.start_of(i + 1)});
    }
}

void GoodputMeter::discard_attempt() {
    attempt_ = {};
    longest_discarded_ = std::max(longest_discarded_, std::exchange(attempt_length_, 0));
}

DeliveredBytes GoodputMeter::total() const {
    DeliveredBytes all = earlier_messages_;
    if (!is_repeating()) all += attempt_;
    return all;
}

}  // namespace softhca::study
