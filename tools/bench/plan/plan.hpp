#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/bench/plan/options.hpp"

// The list of measurements to make, which also stores their samples.
namespace softhca::bench {

struct Series {
    Job job;
    bool wants_costs = false;
    std::vector<Sample> rounds;
    Sample costs;  ///< from the counting pass, whose timings mean nothing
};

/// Why a backend has no figures.
struct BackendError {
    std::string backend;
    /// If false, the backend never started, which means that this machine cannot run it.
    bool has_failed = false;
    std::string reason;
};

struct BackendPlan {
    std::string name;
    Setup setup;
    std::vector<Series> series;
    std::optional<BackendError> error;
};

/// Where a series is in the plan.
struct SeriesId {
    std::size_t backend = 0;
    std::size_t series = 0;
};

/// One backend at one size.
struct SweepPoint {
    SeriesId ping_pong;
    SeriesId stream;
};

enum class Metric { one_way, one_way_p99, round_trip, bandwidth, rate };

struct Comparison {
    std::string title;
    Metric metric;
    SeriesId subject;
    std::string baseline_name;
    SeriesId baseline;
};

struct Plan {
    explicit Plan(const Options& options);

    const BackendPlan& backend(SeriesId id) const { return backends[id.backend]; }
    const Series& series(SeriesId id) const { return backend(id).series[id.series]; }

    std::vector<BackendPlan> backends;
    std::vector<SweepPoint> sweep;
    std::vector<Comparison> comparisons;
};

}  // namespace softhca::bench
