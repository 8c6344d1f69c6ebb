#pragma once

#include <string>

#include "fabric/ipc/subnet.hpp"
#include "fabric/telemetry/stats_snapshot.hpp"

namespace softhca::cli {

/// In Prometheus' text format, version 0.0.4. `subnet` is null on Ethernet.
std::string prometheus_text(const device::Census& census, const device::SubnetState* subnet);

}  // namespace softhca::cli
