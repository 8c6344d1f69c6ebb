#pragma once

#include <algorithm>
#include <memory>

#include "transport/design/congestion_control.hpp"
#include "transport/frame_sink.hpp"

namespace softhca::transport {

/// Lets frames of data into a link no faster than a congestion control allows.
class Pacer final : public FrameSink {
public:
    explicit Pacer(std::unique_ptr<CongestionControl> control) : control_(std::move(control)) {}

    CongestionControl& control() const { return *control_; }

    /// Forwards frames to `link` during one call of transmit().
    void begin(FrameSink& link, Time now) {
        link_ = &link;
        now_ = now;
        // A sender that was held back may catch up after a late tick. An idle sender earns no
        // burst.
        next_ = std::max(next_, is_holding_back_ ? now - max_tick_delay : now);
        is_holding_back_ = false;
    }
    /// Whether the pacer itself, and not the link, has refused the last frame.
    bool is_holding_back() const { return is_holding_back_; }
    Time next_tick() const { return is_holding_back_ ? next_ : never; }

    std::uint8_t* reserve(std::size_t size, Traffic traffic) override {
        paced_size_ = traffic == Traffic::data ? size : 0;
        is_holding_back_ = paced_size_ > 0 && now_ < next_;
        return is_holding_back_ ? nullptr : link_->reserve(size, traffic);
    }

    void commit() override {
        link_->commit();
        if (paced_size_ == 0) return;
        next_ += time_on_wire(paced_size_, std::max(min_rate, control_->rate(now_)));
        control_->on_sent(paced_size_, now_);
    }

private:
    static constexpr Duration max_tick_delay = std::chrono::milliseconds(1);
    static constexpr double min_rate = 1e3;  ///< a floor under the algorithm's rate

    std::unique_ptr<CongestionControl> control_;
    FrameSink* link_ = nullptr;
    Time now_;
    Time next_;
    std::size_t paced_size_ = 0;
    bool is_holding_back_ = false;
};

}  // namespace softhca::transport
