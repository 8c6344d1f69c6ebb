#pragma once

#include <span>

#include "transport/mad/message.hpp"

// The performance management agent: ClassPortInfo, PortCounters and PortCountersExtended.
namespace softhca::transport::mad::performance {

inline constexpr std::uint16_t port_counters = 0x0012;
inline constexpr std::uint16_t port_counters_extended = 0x001d;
inline constexpr std::uint8_t all_ports = 0xff;

/// Since the port was made. What only befalls cables is left out, and reads as 0.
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

/// Where each attribute's counters stood when a Set last reset them.
struct Baselines {
    Totals basic;
    Totals extended;
};

struct Meter {
    Totals totals;
    Baselines baselines;
};

/// Requests have `mad_size` bytes.
std::uint8_t port_selected_by(Bytes request);
/// Sums the meters of the selected ports. There are none if the node lacks that port.
MadBytes answer(Bytes request, std::span<Meter> selected);

}  // namespace softhca::transport::mad::performance
