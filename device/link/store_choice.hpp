#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "transport/time.hpp"
#include "transport/wire/icrc.hpp"

namespace softhca::device {

/// Chooses how a ring's writer stores long payloads. Between cores that share a cache, ordinary
/// stores are faster; between others, each has to fetch its line back from the reader, and
/// streaming past the cache wins. Only a trial tells, and threads move, so it is repeated.
class StoreChoice {
public:
    transport::Stores current() const { return current_; }

    /// The writer has been once more round its arena.
    void note_lap(transport::Time now) {
        const transport::Duration length = now - std::exchange(lap_start_, now);
        if (length > slowest_stream) {
            current_ = transport::Stores::cached;
            return start_over();
        }
        ++laps_;
        // The lap after a change pays for the way before it, and so is not counted.
        if (laps_ > reign - 2 * trial && laps_ <= reign) best_ = std::min(best_, length);
        if (laps_ > reign + 1) best_of_rival_ = std::min(best_of_rival_, length);
        if (laps_ == reign) change();
        if (laps_ < reign + trial) return;
        if (best_of_rival_ > best_) change();
        start_over();
    }

private:
    static constexpr unsigned reign = 96;  ///< laps between trials
    static constexpr unsigned trial = 4;
    static constexpr transport::Duration slowest_stream = std::chrono::milliseconds(5);

    void change() {
        using enum transport::Stores;
        current_ = current_ == cached ? streaming : cached;
    }
    void start_over() {
        laps_ = 0;
        best_ = best_of_rival_ = transport::Duration::max();
    }

    transport::Stores current_ = transport::Stores::cached;
    unsigned laps_ = 0;
    transport::Time lap_start_;
    transport::Duration best_ = transport::Duration::max();
    transport::Duration best_of_rival_ = transport::Duration::max();
};

}  // namespace softhca::device
