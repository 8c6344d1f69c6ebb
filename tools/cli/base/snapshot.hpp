#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "fabric/ipc/subnet.hpp"
#include "fabric/telemetry/stats_snapshot.hpp"

namespace softhca::cli {

/// An adapter that is in use.
struct Node : device::Census::Adapter {
    device::LinkKind link = device::LinkKind::shm;
    transport::IpAddress first_gid;
    bool is_default = false;
    bool is_foreign = false;  ///< the default adapter of another network namespace
    std::string_view state;   ///< of its port
    // On InfiniBand
    std::uint16_t lid = 0;
    std::size_t switch_port = 0;
    std::string description;  ///< any bytes

    bool is_active() const { return state == "ACTIVE"; }
    /// Its address, and what its programs call it.
    std::string title() const;
};

/// What a fabric says of itself at one moment.
struct Snapshot {
    enum class Detail { adapters, processes };

    std::chrono::steady_clock::time_point time;
    std::vector<Node> nodes;                            ///< by address
    std::shared_ptr<const device::SubnetState> subnet;  ///< null on Ethernet

    static Snapshot take(const device::Settings& settings, Detail detail = Detail::processes);

    // Null if there is none.
    const Node* find(std::uint64_t guid) const;
    const Node* at(const transport::IpAddress& address) const;

    std::string_view link_layer() const { return subnet ? "InfiniBand" : "Ethernet"; }
};

/// A kind of thing that a process holds on an adapter.
struct HeldKind {
    std::string_view name;
    std::string_view meaning;
    std::uint64_t device::Holdings::*amount;
};

inline constexpr auto held_kinds = std::to_array<HeldKind>({
    {"pds", "Protection domains", &device::Holdings::pds},
    {"cqs", "Completion queues", &device::Holdings::cqs},
    {"regions", "Memory regions", &device::Holdings::regions},
    {"registered_bytes", "Bytes of the memory regions", &device::Holdings::registered_bytes},
});

std::string_view qp_type_name(ibv_qp_type type);
std::string_view qp_state_name(std::size_t state);
std::string_view link_name(device::LinkKind link);

/// "1 QP", "2 QPs"
std::string counted(std::size_t count, std::string_view noun);

}  // namespace softhca::cli
