#pragma once

#include <string>

#include "fabric/telemetry/stats_snapshot.hpp"

namespace softhca::cli {

/// Returns the counters in Prometheus' text format, version 0.0.4.
std::string prometheus_text(const fabric::StatsSnapshot& stats, const fabric::Settings& settings);

}  // namespace softhca::cli
