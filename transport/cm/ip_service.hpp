#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "transport/wire/bytes.hpp"
#include "transport/wire/ip_address.hpp"

// How rdma_cm carries IP addresses and ports in the connection protocol.
namespace softhca::transport::cm {

/// The values are those of `rdma_port_space`.
enum class PortSpace : std::uint16_t { ipoib = 0x0002, tcp = 0x0106, udp = 0x0111, ib = 0x013f };

/// The port space and the port that a service ID encodes.
struct ServicePort {
    PortSpace space = PortSpace::tcp;
    std::uint16_t port = 0;

    /// Empty if the ID lies in no port space.
    static std::optional<ServicePort> from(std::uint64_t service_id);
    constexpr std::uint64_t service_id() const {
        return static_cast<std::uint64_t>(space) << 16 | port;
    }

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the implied `<=> 0`
    auto operator<=>(const ServicePort&) const = default;
};

/// Precedes the application's private data in a REQ or SIDR_REQ. Both addresses are of one family.
struct IpHeader {
    static constexpr std::size_t size = 36;

    IpAddress source;
    IpAddress destination;
    std::uint16_t source_port = 0;

    /// Empty if `private_data` is too short, of an unknown version, or of two families.
    static std::optional<IpHeader> parse(Bytes private_data);
    /// `out` has room for `size` bytes.
    void write(std::uint8_t* out) const;

    bool operator==(const IpHeader&) const = default;
};

}  // namespace softhca::transport::cm
