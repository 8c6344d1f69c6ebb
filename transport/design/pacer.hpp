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

    /// Makes this the sink that leads to `link`, for one call of transmit().
    void begin(FrameSink& link, Time now) {
        link_ = &link;
        now_ = now;
        // A sender that we held back may make up for a late tick. An idle one has saved up nothing.
        next_ = std::max(next_, is_holding_back_ ? now - latest_tick : now);
        is_holding_back_ = false;
    }
    /// Whether it, and not the link, has refused a frame since.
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
        next_ += time_on_wire(paced_size_, std::max(least_rate, control_->rate(now_)));
        control_->on_sent(paced_size_, now_);
    }

private:
    static constexpr Duration latest_tick = std::chrono::milliseconds(1);
    static constexpr double least_rate = 1e3;  ///< whatever an algorithm says

    std::unique_ptr<CongestionControl> control_;
    FrameSink* link_ = nullptr;
    Time now_;
    Time next_;
    std::size_t paced_size_ = 0;
    bool is_holding_back_ = false;
};

}  // namespace softhca::transport
