
#include <fmt/format.h>

#include <algorithm>

#include "fabric/telemetry/stats_snapshot.hpp"
#include "tools/cli/test/verdict.hpp"

namespace softhca::cli {

// Only QPs' frames are counted, so connection management alone is no traffic.
bool check_traffic(const fabric::Settings& settings, const std::string& program,
                   bool was_fabric_down) {
    using fabric::Counter;
    if (!settings.required_traffic) return true;
    fabric::Counters total;
    for (const auto& adapter : fabric::StatsSnapshot::take(settings).adapters)
        total += adapter.counters;
    constexpr auto removal = "it ran 'softhca down', which removes the counters";

    if (total[Counter::sent_packets] == 0 && total[Counter::received_packets] == 0) {
        // softhcaAddTest.cmake looks for the first words.
        print_verdict(fmt::format(
            "softhca: no RDMA traffic was counted, though '{}' succeeded: {}\n", program,
            was_fabric_down
                ? removal
                : "no QP of its fabric sent or received a frame, so it may have skipped its work"));
        return false;
    }
    // Take the larger and not the sum, since traffic within the fabric is counted as both.
    const std::uint64_t payload =
        std::max(total[Counter::sent_payload], total[Counter::received_payload]);
    if (payload >= *settings.required_traffic) return true;
    print_failure(fmt::format(
        "'{}' succeeded with {} bytes of RDMA payload, and --require-traffic demands {}: {}",
        program, payload, *settings.required_traffic,
        was_fabric_down ? removal : "its data may have gone another way, such as shared memory"));
    return false;
}

}  // namespace softhca::cli
