#pragma once

#include <span>

#include "transport/mad/message.hpp"

// The performance management agent: ClassPortInfo, PortCounters and PortCountersExtended.
namespace softhca::transport::mad::performance {

inline constexpr std::uint16_t port_counters = 0x0012;
inline constexpr std::uint16_t port_counters_extended = 0x001d;
inline constexpr std::uint8_t all_ports = 0xff;

/// The counts since the port was created. The counters of physical errors are left out, and read as
/// 0.
struct Totals {
    std::uint64_t sent_words = 0;
    std::uint64_t received_words = 0;
    std::uint64_t sent_packets = 0;
    std::uint64_t received_packets = 0;
    std::uint64_t sent_unicast = 0;
    std::uint64_t received_unicast = 0;
    std::uint64_t sent_multicast = 0;
    std::uint64_t received_multicast = 0;
    std::uint64_t receive_errors = 0;
    std::uint64_t discards = 0;
    std::uint64_t pkey_violations = 0;
    std::uint64_t link_downs = 0;
};

/// The values of each attribute's counters when a Set last reset them.
struct Baselines {
    Totals basic;
    Totals extended;
};

struct PortCounters {
    Totals totals;
    Baselines baselines;
};

/// Requests have `mad_size` bytes.
std::uint8_t port_selected_by(Bytes request);
/// Answers with the sums over the selected ports, of which there are none if the node lacks that
/// port.
MadBytes answer(Bytes request, std::span<PortCounters> selected);

}  // namespace softhca::transport::mad::performance
