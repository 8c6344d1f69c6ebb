
#include <sched.h>

#include <chrono>

#include "tools/bench/stages/workloads.hpp"
#include "tools/common/statistics.hpp"

namespace softhca::bench::stages {
namespace {

using std::chrono::steady_clock;

struct Measurement {
    double (Workloads::*run)(std::uint32_t size);
    double Timings::*result;
};

constexpr std::array measurements{
    Measurement{&Workloads::posting, &Timings::posting},
    Measurement{&Workloads::transport_unacknowledged, &Timings::transport_unacknowledged},
    Measurement{&Workloads::transport_acknowledged, &Timings::transport_acknowledged},
    Measurement{&Workloads::checksums, &Timings::checksums},
    Measurement{&Workloads::checksums_and_copies, &Timings::checksums_and_copies},
    Measurement{&Workloads::frames_in_place, &Timings::frames_in_place},
    Measurement{&Workloads::ack_in_place, &Timings::ack_in_place},
    Measurement{&Workloads::completion, &Timings::completion},
    Measurement{&Workloads::ack_carried, &Timings::ack_carried},
    Measurement{&Workloads::frames_carried, &Timings::frames_carried},
    Measurement{&Workloads::whole, &Timings::whole},
};

/// Without this, the progress thread could do some of the work on another core, where it is not
/// timed.
void stay_on_this_core() {
    cpu_set_t core{};
    const int current = os::check(sched_getcpu(), "cannot tell which core this is");
    CPU_SET(current, &core);
    os::check(sched_setaffinity(0, sizeof core, &core), "cannot stay on one core");
}

template <typename Batch>
void run_slice(std::vector<double>& samples, Batch batch) {
    // Buffers that only just fit a cache take several passes to load into it. With fewer passes, a
    // workload's time would depend on which one ran before it.
    constexpr int warm_ups = 8;
    for (int done = 0; done < warm_ups; ++done) batch();
    const auto end = steady_clock::now() + std::chrono::microseconds(500);
    do {
        samples.push_back(batch());
    } while (steady_clock::now() < end);
}

}  // namespace

Profile measure(const Options& options) {
    Profile profile{Machine::this_one()};
    stay_on_this_core();
    Workloads workloads(*options.sizes.rbegin());
    const std::vector sizes(options.sizes.begin(), options.sizes.end());
    std::vector<std::array<std::vector<double>, measurements.size()>> samples(sizes.size());
    std::vector<double> cycle_times;

    // The workloads take turns, so that changes of clock rate and other load affect them alike.
    const auto end = steady_clock::now() + options.time * sizes.size() * measurements.size();
    do {
        for (std::size_t s = 0; s < sizes.size(); ++s) {
            for (std::size_t p = 0; p < measurements.size(); ++p) {
                run_slice(samples[s][p],
                          [&] { return (workloads.*measurements[p].run)(sizes[s]); });
                cycle_times.push_back(time_a_cycle());
            }
        }
    } while (steady_clock::now() < end);

    profile.gigahertz = 1 / common::percentile(cycle_times, quiet_percentile);
    for (std::size_t s = 0; s < sizes.size(); ++s) {
        workloads.verify(sizes[s]);
        Timings timings{sizes[s]};
        for (std::size_t p = 0; p < measurements.size(); ++p) {
            timings.*measurements[p].result = common::percentile(samples[s][p], quiet_percentile);
        }
        profile.breakdowns.emplace_back(timings, profile.gigahertz);
    }
    return profile;
}

}  // namespace softhca::bench::stages
