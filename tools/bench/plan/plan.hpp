#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/bench/plan/options.hpp"

// What is to be measured, with room for the samples.
namespace softhca::bench {

struct Series {
    Job job;
    bool wants_costs = false;
    std::vector<Sample> rounds;
    Sample costs;  ///< from the counting pass, whose timings mean nothing
};

/// Why a contender has no figures.
struct Absence {
    std::string contender;
    bool has_failed = false;  ///< after it had started; otherwise this machine cannot run it
    std::string reason;
};

struct Entrant {
    std::string name;
    Setup setup;
    std::vector<Series> series;
    std::optional<Absence> absence;
};

/// Where a series is in the plan.
struct Booking {
    std::size_t entrant = 0;
    std::size_t series = 0;
};

/// One contender at one size.
struct SweepPoint {
    Booking ping_pong;
    Booking stream;
};

enum class Metric { one_way, one_way_p99, round_trip, bandwidth, rate };

struct Comparison {
    std::string title;
    Metric metric;
    Booking subject;
    std::string baseline_name;
    Booking baseline;
};

struct Plan {
    explicit Plan(const Options& options);

    const Entrant& entrant(Booking booking) const { return entrants[booking.entrant]; }
    const Series& series(Booking booking) const { return entrant(booking).series[booking.series]; }

    std::vector<Entrant> entrants;
    std::vector<SweepPoint> sweep;
    std::vector<Comparison> comparisons;
};

}  // namespace softhca::bench
