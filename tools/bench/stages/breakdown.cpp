#include "tools/bench/stages/breakdown.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace softhca::bench::stages {

Breakdown::Breakdown(const Timings& timings, double gigahertz)
    : size(timings.size),
      whole(timings.whole * gigahertz),
      stages{timings.posting,
             timings.transport_unacknowledged,
             timings.checksums_and_copies - timings.checksums,
             timings.checksums,
             timings.frames_carried - timings.frames_in_place,
             (timings.transport_acknowledged - timings.transport_unacknowledged) +
                 (timings.ack_carried - timings.ack_in_place),
             timings.completion} {
    for (double& stage : stages) stage *= gigahertz;
}

double Breakdown::sum() const {
    return std::accumulate(stages.begin(), stages.end(), 0.0);
}

bool Breakdown::adds_up() const {
    return std::abs(deviation()) <= tolerance;
}

std::optional<double> Breakdown::largest_gain(double cycles) const {
    if (cycles >= whole) return std::nullopt;
    return whole / (whole - std::max(cycles, 0.0));
}

std::string Profile::heading() const {
    return fmt::format("softhca " SOFTHCA_VERSION " on one core of {}, measured at {:.2f} GHz",
                       machine.processor, gigahertz);
}

}  // namespace softhca::bench::stages
