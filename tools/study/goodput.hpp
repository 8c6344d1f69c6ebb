#pragma once

#include <cstddef>
#include <map>

#include "transport/time.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::study {

using transport::Duration;
using transport::Time;

/// A stretch of time that is not empty.
struct Period {
    Time begin;
    Time end;

    /// Returns the fraction of this period that lies in `other`, from 0 to 1.
    double share_in(const Period& other) const;
};

/// A run's time, divided into the warm-up, the measured part and the samples.
struct Timeline {
    static constexpr int samples = 200;

    Period whole;
    Period measured;  ///< after the warm-up

    /// Samples begin and end on whole nanoseconds, so in a very short run some take no time.
    Time start_of(int sample) const;
};

struct DeliveredBytes {
    double measured = 0;
    std::map<int, double> by_sample;

    DeliveredBytes& operator+=(const DeliveredBytes& more);
};

/// Counts the payload that one connection's receiver accepts. Each frame's is spread over the time
/// that it took on the receiver's link, so no period, however short, has more than the link's rate.
class GoodputMeter {
public:
    explicit GoodputMeter(const Timeline& timeline) : timeline_(timeline) {}

    void count(const transport::Frame& frame, const Period& on_link);
    /// The receiver has discarded the incomplete message, as it does under go-back-0.
    void discard_attempt();

    /// Whether the incomplete message has started over, and has come no further than before.
    bool is_repeating() const {
        return longest_discarded_ > 0 && attempt_length_ <= longest_discarded_;
    }
    DeliveredBytes total() const;

private:
    const Timeline& timeline_;
    DeliveredBytes earlier_messages_;
    // The incomplete message
    DeliveredBytes attempt_;
    std::size_t attempt_length_ = 0;
    std::size_t longest_discarded_ = 0;

    int sample_ = 0;  ///< the sample in which the last frame began to arrive
};

}  // namespace softhca::study
