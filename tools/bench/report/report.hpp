#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/bench/plan/plan.hpp"

namespace softhca::bench {

struct Machine {
    std::string processor;
    int cores = 0;  ///< that this process may use
    std::string kernel;
    std::string architecture;

    static Machine this_one();
};

/// The costs per message, in all threads of both workers. One that was not counted is empty.
struct Costs {
    std::optional<double> allocations;
    std::optional<double> system_calls;
};

/// One backend at one size.
struct Row {
    std::string backend;
    Setup setup;
    std::uint32_t size = 0;
    double latency = 0;  ///< one way, in microseconds
    double latency_p99 = 0;
    double bandwidth = 0;  ///< in Gb/s
    double rate = 0;       ///< in millions of messages a second
    Costs ping_pong;
    Costs stream;
};

struct Case {
    std::string title;
    bool is_between_hosts = false;  ///< otherwise it runs on shm
    std::string unit;
    double value = 0;
    std::string baseline_name;
    double baseline = 0;
    double ratio = 0;  ///< the median of each round's ratio; above 1 if the case is faster
};

/// Every figure is the median of the rounds.
struct Report {
    Machine machine;
    Options options;
    std::vector<Row> rows;  ///< sorted by size, and then by backend
    std::vector<Case> cases;
    std::vector<BackendError> errors;

    /// The version, the machine and the rounds, in one line.
    std::string heading() const;
};

/// Computes the report. A backend with an error has no figures, even if it finished some rounds.
Report summarise(const Plan& plan, const Options& options, const Machine& machine);

std::string as_table(const Report& report);
std::string as_json(const Report& report);
std::string as_svg(const Report& report);

}  // namespace softhca::bench
