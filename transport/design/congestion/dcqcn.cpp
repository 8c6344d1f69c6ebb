// DCQCN. Each CNP cuts the rate, and cuts it more if CNPs have been frequent. Between CNPs, each
// step halves the distance to a target rate. The target is constant at first (fast recovery), then
// grows by a fixed step (additive increase), and then by growing steps (hyper increase).

#include <algorithm>
#include <array>
#include <cmath>

#include "transport/design/congestion_control.hpp"

namespace softhca::transport::congestion {
namespace {

constexpr auto dcqcn_parameters = std::to_array<Parameter>({
    {"g", Parameter::Unit::fraction, 1.0 / 256},
    {"alpha-timer", Parameter::Unit::time, 55e3},
    {"rate-timer", Parameter::Unit::time, 55e3},
    {"byte-counter", Parameter::Unit::size, 10e6},
    {"fast-recovery", Parameter::Unit::count, 5},
    {"additive-increase", Parameter::Unit::rate, 40e6},
    {"hyper-increase", Parameter::Unit::rate, 400e6},
    {"min-rate", Parameter::Unit::rate, 10e6},
});

class Dcqcn final : public CongestionControl {
public:
    Dcqcn(const Arguments& given, double line_rate)
        : gain_(given["g"]),
          alpha_timer_(given.time("alpha-timer")),
          rate_timer_(given.time("rate-timer")),
          byte_counter_(given["byte-counter"]),
          fast_recovery_(given["fast-recovery"]),
          additive_increase_(given["additive-increase"]),
          hyper_increase_(given["hyper-increase"]),
          min_rate_(std::min(given["min-rate"], line_rate)),
          line_rate_(line_rate) {}

    double rate(Time now) override {
        // Apply the increases of all timer periods that have passed, so an idle QP needs no tick.
        for (int left = max_steps; rate_ < line_rate_ && now >= next_increase_;
             next_increase_ += rate_timer_) {
            ++timer_stage_;
            increase();
            if (--left == 0) next_increase_ = now;
        }
        return rate_;
    }

    void on_sent(std::size_t bytes, Time /*now*/) override {
        if (rate_ == line_rate_) return;
        bytes_ += static_cast<double>(bytes);
        if (bytes_ < byte_counter_) return;
        bytes_ = 0;
        ++byte_stage_;
        increase();
    }

    void on_notification(Time now) override {
        target_ = rate(now);
        if (last_notification_ != never) {
            const auto quiet_periods = (now - last_notification_) / alpha_timer_;
            alpha_ *= std::pow(1 - gain_, static_cast<double>(quiet_periods));
        }
        rate_ = std::max(rate_ * (1 - alpha_ / 2), min_rate_);
        alpha_ = (1 - gain_) * alpha_ + gain_;
        last_notification_ = now;
        next_increase_ = now + rate_timer_;
        timer_stage_ = byte_stage_ = bytes_ = 0;
    }

private:
    static constexpr int max_steps = 10'000;

    void increase() {
        const auto [fewer, more] = std::minmax(timer_stage_, byte_stage_);
        if (fewer > fast_recovery_) {
            target_ += (fewer - fast_recovery_) * hyper_increase_;
        } else if (more > fast_recovery_) {
            target_ += additive_increase_;
        }
        target_ = std::min(target_, line_rate_);
        rate_ = target_ - rate_ < 1 ? target_ : (rate_ + target_) / 2;
    }

    const double gain_;
    const Duration alpha_timer_;
    const Duration rate_timer_;
    const double byte_counter_;
    const double fast_recovery_;
    const double additive_increase_;
    const double hyper_increase_;
    const double min_rate_;
    const double line_rate_;

    double rate_ = line_rate_;
    double target_ = line_rate_;
    double alpha_ = 1;
    Time last_notification_ = never;
    Time next_increase_ = never;
    // Since the last cut
    double timer_stage_ = 0;
    double byte_stage_ = 0;
    double bytes_ = 0;
};

}  // namespace

constinit const CongestionScheme dcqcn{"dcqcn", dcqcn_parameters, make_part<Dcqcn>};

}  // namespace softhca::transport::congestion
