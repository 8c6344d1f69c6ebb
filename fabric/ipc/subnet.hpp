#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "fabric/config/adapter.hpp"
#include "os/descriptor.hpp"
#include "transport/wire/network_header.hpp"

// An InfiniBand fabric as its daemon publishes it: one switch, and an adapter on each port.
namespace softhca::fabric {

inline constexpr std::size_t switch_port_count = 128;
/// The size of the forwarding table: unicast LIDs lie below it.
inline constexpr std::size_t lid_capacity = 4096;
inline constexpr std::size_t pkey_table_size = 32;
inline constexpr std::size_t guid_table_size = 8;
inline constexpr std::uint64_t default_gid_prefix = 0xfe80ULL << 48;

// As PortInfo encodes them.
enum class LinkState : std::uint8_t { down = 1, init, armed, active };
enum class PhysicalState : std::uint8_t { sleep = 1, polling, disabled, link_up = 5 };

/// A port that has a LID: an adapter's, or the switch's own.
struct EndPort {
    std::uint64_t guid = 0;        ///< of node and port; 0 if nothing is plugged in
    transport::IpAddress address;  ///< the adapter's, by which rdma_cm and users know it
    FixedText<64> description;
    std::uint64_t gid_prefix = default_gid_prefix;
    std::array<std::uint64_t, guid_table_size - 1> aliases{};
    std::array<std::uint16_t, pkey_table_size> pkeys{0xffff};
    std::uint32_t capabilities = 0;     ///< PortInfo's CapabilityMask
    std::uint32_t reregistrations = 0;  ///< how often a subnet manager has set ClientReregister
    std::uint16_t lid = 0;
    std::uint16_t sm_lid = 0;
    std::uint8_t lmc = 0;
    std::uint8_t sm_sl = 0;
    std::uint8_t subnet_timeout = 0;
    LinkState state = LinkState::down;
    PhysicalState physical_state = PhysicalState::polling;
    LinkState switch_state =
        LinkState::down;  ///< of the switch's port at the other end of the link

    bool has_lid(std::uint16_t wanted) const { return lid != 0 && wanted >> lmc == lid >> lmc; }
    std::uint16_t path_bits(std::uint16_t of) const {
        return static_cast<std::uint16_t>(of & ((1U << lmc) - 1));
    }
    /// Unspecified for an alias that is not set.
    transport::IpAddress gid(std::size_t index = 0) const;

    bool operator==(const EndPort&) const = default;
};

struct SubnetState {
    static constexpr std::uint8_t no_port = 0xff;

    /// Indexed by the switch's port numbers. Port 0 is the switch itself.
    std::array<EndPort, switch_port_count + 1> nodes;
    std::array<std::uint8_t, lid_capacity> forwarding = [] {
        std::array<std::uint8_t, lid_capacity> table{};
        table.fill(no_port);
        return table;
    }();

    // These return null if there is none.
    const EndPort* find(std::uint64_t guid) const;
    const EndPort* at_lid(std::uint16_t lid) const;
    /// Where a frame from `source` for this LID arrives, by the forwarding table and the ports'
    /// states. Subnet management passes ports that are only in Init.
    const EndPort* route(const EndPort& source, std::uint16_t lid,
                         bool is_management = false) const;
};

/// Reads it from the fabric's state folder. Null if the fabric has no subnet.
std::unique_ptr<const SubnetState> read_subnet(const os::Descriptor& folder);
/// For the daemon. Readers see the old state or the new.
void write_subnet(const os::Descriptor& folder, const SubnetState& state);

}  // namespace softhca::fabric
