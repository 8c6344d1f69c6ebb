#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "fabric/telemetry/counters.hpp"

// The names that Linux and its drivers give to our counters, for sysfs and `softhca stats`.
namespace softhca::fabric {

struct NamedCounter {
    std::string_view name;
    std::uint64_t (*value_in)(const Counters&);
    bool is_derived = false;  ///< it can be computed from the other counters
};

namespace formula {

template <Counter... parts>
std::uint64_t sum(const Counters& counters) {
    return (std::uint64_t{0} + ... + counters[parts]);
}

template <Counter bytes>
std::uint64_t in_words(const Counters& counters) {
    return counters[bytes] / 4;
}

/// Never negative, even if the counters were copied between the two increments.
template <Counter whole, Counter part>
std::uint64_t rest(const Counters& counters) {
    return counters[whole] - std::min(counters[whole], counters[part]);
}

}  // namespace formula

/// The files of counters/, which every adapter has: InfiniBand's PortCounters and their extension.
inline constexpr auto standard_counters = [] {
    using enum Counter;
    using namespace formula;
    constexpr bool derived = true;
    return std::to_array<NamedCounter>({
        {"port_xmit_packets", sum<sent_packets>, derived},
        {"port_xmit_data", in_words<sent_bytes>, derived},
        {"port_rcv_packets", sum<received_packets>, derived},
        {"port_rcv_data", in_words<received_bytes>, derived},
        {"unicast_xmit_packets", rest<sent_packets, sent_multicast>, derived},
        {"unicast_rcv_packets", rest<received_packets, received_multicast>, derived},
        {"multicast_xmit_packets", sum<sent_multicast>},
        {"multicast_rcv_packets", sum<received_multicast>},
        {"port_rcv_errors", sum<bad_icrc, malformed, missed>},
        {"port_xmit_discards", sum<unsent>},
        {"port_rcv_constraint_errors", sum<bad_pkey>},
        {"link_downed", sum<link_downed>},
        // These concern cables and switches, and are always 0.
        {"symbol_error", sum<>},
        {"link_error_recovery", sum<>},
        {"local_link_integrity_errors", sum<>},
        {"excessive_buffer_overrun_errors", sum<>},
        {"port_rcv_remote_physical_errors", sum<>},
        {"port_rcv_switch_relay_errors", sum<>},
        {"port_xmit_constraint_errors", sum<>},
        {"port_xmit_wait", sum<>},
        {"VL15_dropped", sum<>},
    });
}();

/// The files of hw_counters/, which each driver names for itself.
inline constexpr auto hardware_counters = [] {
    using enum Counter;
    using namespace formula;
    constexpr bool derived = true;
    return std::to_array<NamedCounter>({
        {"sent_pkts", sum<sent_packets>},                                // rxe
        {"tx_pkts", sum<sent_packets>, derived},                         // efa
        {"tx_bytes", sum<sent_bytes>},                                   // efa
        {"rcvd_pkts", sum<received_packets>},                            // rxe
        {"rx_pkts", sum<received_packets>, derived},                     // efa
        {"rx_bytes", sum<received_bytes>},                               // efa
        {"retrans_pkts", sum<retransmitted_packets>},                    // efa
        {"local_ack_timeout_err", sum<ack_timeouts>},                    // mlx5
        {"packet_seq_err", sum<sequence_naks_received>},                 // mlx5
        {"rcvd_seq_err", sum<sequence_naks_received>, derived},          // rxe
        {"rnr_nak_retry_err", sum<rnr_naks_received>},                   // mlx5
        {"rcvd_rnr_err", sum<rnr_naks_received>, derived},               // rxe
        {"retry_exceeded_err", sum<retries_exceeded>},                   // rxe
        {"retry_rnr_exceeded_err", sum<rnr_retries_exceeded>},           // rxe
        {"req_cqe_error", sum<requester_errors>},                        // mlx5
        {"duplicate_request", sum<duplicate_requests>},                  // mlx5, rxe
        {"out_of_sequence", sum<out_of_sequence_requests>},              // mlx5
        {"out_of_seq_request", sum<out_of_sequence_requests>, derived},  // rxe
        {"out_of_buffer", sum<out_of_buffer>},                           // mlx5
        {"resp_cqe_error", sum<responder_errors>},                       // mlx5
        {"rx_icrc_encapsulated", sum<bad_icrc>},                         // mlx5
        {"rx_drops", sum<stray, bad_qkey>},                              // efa
        {"np_ecn_marked_roce_packets", sum<congestion_marks>},           // mlx5
        {"np_cnp_sent", sum<notifications_sent>},                        // mlx5
        {"rp_cnp_handled", sum<notifications_received>},                 // mlx5
        {"tx_payload_bytes", sum<sent_payload>},
        {"rx_payload_bytes", sum<received_payload>},
        {"rx_missed_errors", sum<missed>},
        {"injected_faults", sum<injected_faults>},
    });
}();

/// Calls `visit(folder, counter)` for each. `folder` is within a port's, and names are unique.
template <typename Visit>
constexpr void for_each_named_counter(Visit visit) {
    for (const NamedCounter& counter : hardware_counters) visit("hw_counters", counter);
    for (const NamedCounter& counter : standard_counters) visit("counters", counter);
}

}  // namespace softhca::fabric
