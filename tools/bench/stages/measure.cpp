#include "tools/bench/stages/measure.hpp"

#include <sched.h>

#include <chrono>

#include "tools/bench/stages/workloads.hpp"
#include "tools/bench/statistics.hpp"

namespace softhca::bench::stages {
namespace {

using std::chrono::steady_clock;

struct Probe {
    double (Assemblies::*run)(std::uint32_t size);
    double Timings::*result;
};

constexpr std::array probes{
    Probe{&Assemblies::posting, &Timings::posting},
    Probe{&Assemblies::transport_unacknowledged, &Timings::transport_unacknowledged},
    Probe{&Assemblies::transport_acknowledged, &Timings::transport_acknowledged},
    Probe{&Assemblies::checksums, &Timings::checksums},
    Probe{&Assemblies::checksums_and_copies, &Timings::checksums_and_copies},
    Probe{&Assemblies::frames_in_place, &Timings::frames_in_place},
    Probe{&Assemblies::ack_in_place, &Timings::ack_in_place},
    Probe{&Assemblies::completion, &Timings::completion},
    Probe{&Assemblies::ack_carried, &Timings::ack_carried},
    Probe{&Assemblies::frames_carried, &Timings::frames_carried},
    Probe{&Assemblies::whole, &Timings::whole},
};

/// Or the progress thread could take some of the work to another core, where nothing counts it.
void stay_on_this_core() {
    cpu_set_t core{};
    const int current = os::check(sched_getcpu(), "cannot tell which core this is");
    CPU_SET(current, &core);
    os::check(sched_setaffinity(0, sizeof core, &core), "cannot stay on one core");
}

template <typename Batch>
void run_slice(std::vector<double>& samples, Batch batch) {
    // Buffers that only just fit a cache take several passes to settle in it. With fewer, an
    // assembly's time would depend on which ran before it.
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
    Assemblies assemblies(*options.sizes.rbegin());
    const std::vector sizes(options.sizes.begin(), options.sizes.end());
    std::vector<std::array<std::vector<double>, probes.size()>> samples(sizes.size());
    std::vector<double> cycle_times;

    // In turns, so that all meet the same changes of clock rate and the same neighbours.
    const auto end = steady_clock::now() + options.time * sizes.size() * probes.size();
    do {
        for (std::size_t s = 0; s < sizes.size(); ++s) {
            for (std::size_t p = 0; p < probes.size(); ++p) {
                run_slice(samples[s][p], [&] { return (assemblies.*probes[p].run)(sizes[s]); });
                cycle_times.push_back(time_a_cycle());
            }
        }
    } while (steady_clock::now() < end);

    profile.gigahertz = 1 / percentile(cycle_times, quiet_percentile);
    for (std::size_t s = 0; s < sizes.size(); ++s) {
        assemblies.verify(sizes[s]);
        Timings timings{sizes[s]};
        for (std::size_t p = 0; p < probes.size(); ++p) {
            timings.*probes[p].result = percentile(samples[s][p], quiet_percentile);
        }
        profile.breakdowns.emplace_back(timings, profile.gigahertz);
    }
    return profile;
}

}  // namespace softhca::bench::stages
