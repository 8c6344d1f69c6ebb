#pragma once

#include <optional>

#include "fabric/ipc/subnet.hpp"
#include "transport/wire/packet.hpp"

namespace softhca::daemon::subnet {

/// The bit of a P_Key that marks a full member. The other 15 bits name the partition.
inline constexpr std::uint16_t full_member = 0x8000;

/// The index of the entry in the port's P_Key table that accepts a packet with `pkey`. A full
/// member's entry is preferred. To find any entry of a partition, pass `pkey | full_member`.
inline std::optional<std::uint8_t> find_pkey(const fabric::EndPort& port, std::uint16_t pkey) {
    std::optional<std::uint8_t> best;
    for (std::uint8_t index = 0; const std::uint16_t own : port.pkeys) {
        if (transport::pkeys_match(own, pkey) && (!best || own > port.pkeys[*best])) best = index;
        ++index;
    }
    return best;
}

}  // namespace softhca::daemon::subnet
