#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "fabric/config/adapter.hpp"
#include "fabric/config/settings.hpp"
#include "fabric/ipc/directory.hpp"
#include "fabric/ipc/message.hpp"

// What clients ask of the daemon. Each request gets one answer: its Reply, or a Refusal.
namespace softhca::device::protocol {

/// The daemon's program, and the name that it takes as the keeper of a port.
inline constexpr const char* daemon_program = "softhca-daemon";
inline constexpr const char* keeper_name = "softhca-keeper";

inline constexpr const char* daemon_socket_name = "daemon";

/// A new daemon inherits its first client's connection and the fabric's state folder.
inline constexpr int first_client_descriptor = 3;
inline constexpr int state_folder_descriptor = 4;

/// A list inside a message of fixed size.
template <typename Item, std::size_t Capacity>
struct FixedList {
    std::uint64_t size = 0;
    std::array<Item, Capacity> slots{};

    /// Drops what does not fit.
    void add(const Item& item) {
        if (size < Capacity) slots[size++] = item;
    }
    std::span<const Item> items() const {
        return {slots.data(), std::min<std::size_t>(size, Capacity)};
    }
};

using AdapterList = FixedList<Adapter, max_devices>;

struct Refusal {
    static constexpr auto kind = MessageKind::refusal;
    std::int32_t code = 0;  ///< an errno; EAGAIN means to try again on a new connection
    FixedText<1020> reason;
};

struct Stopped {
    static constexpr auto kind = MessageKind::stopped;
};

/// Removes the fabric's files and ends the daemon.
struct Stop {
    static constexpr auto kind = MessageKind::stop;
    using Reply = Stopped;
};

struct Description {
    static constexpr auto kind = MessageKind::description;
    FixedText<32> sysfs_folder;  ///< within the state folder
    AdapterList adapters;
};

/// How long the adapters of a view stay in use.
enum class Hold : std::uint32_t {
    none,
    while_process_lives,  ///< the caller's, across exec; its pidfd is attached
    until_down,
};

/// Zero or empty means whatever the adapter has.
struct AdapterOptions {
    std::uint16_t mtu = 0;
    std::uint8_t has_link = 0;
    LinkKind link = LinkKind::shm;
    std::uint32_t is_exclusive = 0;
    std::uint8_t has_link_layer = 0;
    LinkLayer link_layer = LinkLayer::ethernet;
    std::uint8_t has_subnet_manager = 0;
    SubnetManager subnet_manager = SubnetManager::builtin;
    decltype(Adapter::link_device) link_device;
    decltype(Adapter::eal_arguments) eal_arguments;
};

struct WantedDevice {
    FixedText<63> name;
    std::uint8_t prefix_length = 0;
    transport::IpAddress address;  ///< unspecified for the default adapter
};

struct InterfaceAddress {
    FixedText<16> interface;
    transport::IpAddress address;
};

/// Finds or makes adapters, and the sysfs tree that shows them.
struct Describe {
    static constexpr auto kind = MessageKind::describe;
    using Reply = Description;
    std::uint64_t network_namespace = 0;
    Hold hold = Hold::none;
    AdapterOptions options;
    FixedList<WantedDevice, max_devices> devices;
    FixedList<InterfaceAddress, 64> local_addresses;
};

struct Welcome {
    static constexpr auto kind = MessageKind::welcome;
    MemberId member = 0;
};

/// Makes this connection a member's, and a user of the adapters. An eventfd is attached, by which
/// the daemon says that there is news.
struct Join {
    static constexpr auto kind = MessageKind::join;
    using Reply = Welcome;
    MemberId member = 0;  ///< 0, or the id that an earlier daemon gave
    std::uint32_t reserved = 0;
    AdapterList adapters;
};

struct Leased {
    static constexpr auto kind = MessageKind::leased;
    std::uint32_t first_qpn = 0;
};

/// Asks for a block of QP numbers.
struct Lease {
    static constexpr auto kind = MessageKind::lease;
    using Reply = Leased;
};

struct FaultsChanged {
    static constexpr auto kind = MessageKind::fault_change;
    std::uint64_t news = 0;      ///< members have applied the change once they have seen this
    std::uint64_t first_id = 0;  ///< of those added
};

/// Appends to the fabric's list of faults.
struct AddFaults {
    static constexpr auto kind = MessageKind::fault_add;
    using Reply = FaultsChanged;
    std::uint64_t seed = 0;
    FixedText<4104> specs;
};

struct ClearFaults {
    static constexpr auto kind = MessageKind::fault_clear;
    using Reply = FaultsChanged;
    FixedList<std::uint32_t, 64> ids;  ///< none for all
};

}  // namespace softhca::device::protocol
