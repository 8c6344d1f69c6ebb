#include "tools/study/scenario.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "fabric/config/design.hpp"
#include "fabric/config/limits.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::study {

transport::Design Scenario::design() const {
    transport::Design chosen{.line_rate = switch_config.rate,
                             .window = fabric::limits::window_on_rings};
    fabric::read_congestion(congestion, chosen);
    fabric::read_recovery(recovery, chosen);
    return chosen;
}

std::size_t Scenario::largest_frame() const {
    return mtu + transport::max_frame_overhead;
}

std::size_t Scenario::fan_in() const {
    std::map<std::uint32_t, std::set<std::uint32_t>> peers;
    for (const FlowPlan& flow : flows) {
        for (const std::uint32_t sender : flow.senders) {
            peers[flow.receiver].insert(sender);
            peers[sender].insert(flow.receiver);
        }
    }
    std::size_t most = 0;
    for (const auto& [host, its_peers] : peers) most = std::max(most, its_peers.size());
    return most;
}

std::size_t Scenario::headroom() const {
    // One frame crosses the threshold, and the sender has just begun another when the pause
    // arrives.
    const double round_trip = switch_config.rate / 8 * seconds_in(2 * delay);
    return static_cast<std::size_t>(round_trip) + 2 * largest_frame();
}

}  // namespace softhca::study
