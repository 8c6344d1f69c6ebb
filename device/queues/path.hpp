#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>

#include "device/context/context.hpp"
#include "transport/wire/network_header.hpp"

// All of these need the tables' lock shared.
namespace softhca::device {

/// The headers that lead where the address vector says. Throws EINVAL if it is unusable.
transport::NetworkHeader resolve_path(const Context& context, const ibv_ah_attr& vector);

/// Puts in what follows from the two QPs, and from the port as it is now.
void complete_path(const Context& context, transport::NetworkHeader& header, std::uint32_t own_qpn,
                   std::uint32_t remote_qpn);

/// False if an InfiniBand switch would not carry such frames just now, or the port that they reach
/// would drop them for the GID in their GRH.
bool is_routed(const Context& context, const transport::NetworkHeader& header,
               std::uint32_t remote_qpn);
std::string why_not_routed(const Context& context, const transport::NetworkHeader& header);

/// Whether a datagram with these headers is for this port.
bool is_addressed_here(const Context& context, const transport::NetworkHeader& header);

/// The addresses by which users know the two adapters, whatever the link layer.
struct PathEnds {
    transport::IpAddress source;
    transport::IpAddress destination;
};
PathEnds ends_of(const Context& context, const transport::NetworkHeader& header);

/// The GUID of the adapter whose port leads to `destination`; 0 if rings do.
std::uint64_t port_towards(const Adapter& adapter, const transport::IpAddress& destination);

}  // namespace softhca::device
