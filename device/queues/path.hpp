#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "device/context.hpp"
#include "transport/wire/network_header.hpp"

namespace softhca::device {

/// The way to another adapter.
struct Path {
    transport::NetworkHeader header;
    std::uint64_t port_guid = 0;  ///< of the adapter whose port it leads through; 0 for rings

    /// Throws EINVAL if the address vector is unusable.
    static Path resolve(const Context& context, const ibv_ah_attr& vector);
};

/// Path::port_guid for frames to `destination`.
std::uint64_t port_towards(const Adapter& adapter, const transport::IpAddress& destination);

/// The UDP source port of a flow. Switches spread flows over their links by it.
std::uint16_t source_port(std::uint32_t flow_label, std::uint32_t own_qpn,
                          std::uint32_t remote_qpn);

}  // namespace softhca::device
