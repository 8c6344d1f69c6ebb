#pragma once

#include "transport/mad/field.hpp"

// The layouts of subnet management packets (SMPs) and their attributes.
namespace softhca::daemon::subnet {

using transport::Bytes;
using transport::MutableBytes;
using transport::mad::Field;

enum class AttributeId : std::uint16_t {
    notice = 0x02,
    node_description = 0x10,
    node_info = 0x11,
    switch_info = 0x12,
    guid_info = 0x14,
    port_info = 0x15,
    pkey_table = 0x16,
    lane_map = 0x17,
    arbitration_table = 0x18,
    linear_forwarding_table = 0x19,
    multicast_forwarding_table = 0x1b,
    sm_info = 0x20,
};

namespace smp {
inline constexpr Field is_returning{32, 1};
inline constexpr Field hop_pointer{48, 8};
inline constexpr Field hop_count{56, 8};
inline constexpr Field m_key{192, 64};
inline constexpr Field directed_source{256, 16};
inline constexpr Field directed_destination{272, 16};
inline constexpr Field data{512, 512};
inline constexpr Field initial_path{1024, 8};
inline constexpr Field return_path{1536, 8};
inline constexpr std::size_t max_hops = 63;
}  // namespace smp

namespace notice {
inline constexpr Field is_generic{0, 1};
inline constexpr Field type{1, 7};
inline constexpr Field producer{8, 24};
inline constexpr Field trap_number{32, 16};
inline constexpr Field issuer{48, 16};
inline constexpr Field switch_lid{80, 16};     ///< of trap 128
inline constexpr Field changed_lid{96, 16};    ///< of trap 144
inline constexpr Field capabilities{128, 32};  ///< of trap 144
inline constexpr unsigned urgent = 1;
inline constexpr unsigned informational = 4;
inline constexpr unsigned link_state_changed = 128;
inline constexpr unsigned capabilities_changed = 144;
}  // namespace notice

enum class NodeType : std::uint8_t { channel_adapter = 1, switch_node };

namespace node_info {
inline constexpr unsigned size = 40;
inline constexpr Field base_version{0, 8};
inline constexpr Field class_version{8, 8};
inline constexpr Field type{16, 8};
inline constexpr Field port_count{24, 8};
inline constexpr Field system_image_guid{32, 64};
inline constexpr Field node_guid{96, 64};
inline constexpr Field port_guid{160, 64};
inline constexpr Field partition_capacity{224, 16};
inline constexpr Field device_id{240, 16};
inline constexpr Field revision{256, 32};
inline constexpr Field local_port{288, 8};
inline constexpr Field vendor_id{296, 24};
}  // namespace node_info

namespace switch_info {
inline constexpr Field linear_capacity{0, 16};
inline constexpr Field multicast_capacity{32, 16};
inline constexpr Field linear_top{48, 16};
inline constexpr Field default_ports{64, 24};
inline constexpr Field lifetime{88, 5};
inline constexpr Field port_state_change{93, 1};
inline constexpr Field multicast_top{144, 16};
}  // namespace switch_info

namespace port_info {
inline constexpr Field m_key{0, 64};
inline constexpr Field gid_prefix{64, 64};
inline constexpr Field lid{128, 16};
inline constexpr Field sm_lid{144, 16};
inline constexpr Field capabilities{160, 32};
inline constexpr Field m_key_lease{208, 16};
inline constexpr Field local_port{224, 8};
inline constexpr Field width_enabled{232, 8};
inline constexpr Field width_supported{240, 8};
inline constexpr Field width_active{248, 8};
inline constexpr Field speed_supported{256, 4};
inline constexpr Field state{260, 4};
inline constexpr Field physical_state{264, 4};
inline constexpr Field down_default_state{268, 4};
inline constexpr Field m_key_protection{272, 2};
inline constexpr Field lmc{277, 3};
inline constexpr Field speed_active{280, 4};
inline constexpr Field speed_enabled{284, 4};
inline constexpr Field neighbor_mtu{288, 4};
inline constexpr Field sm_sl{292, 4};
inline constexpr Field lane_capacity{296, 4};
inline constexpr Field high_limit{304, 8};
inline constexpr Field high_arbitration_capacity{312, 8};
inline constexpr Field low_arbitration_capacity{320, 8};
inline constexpr Field init_type_reply{328, 4};
inline constexpr Field mtu_capacity{332, 4};
inline constexpr Field stall_count{336, 3};
inline constexpr Field head_of_queue_life{339, 5};
inline constexpr Field operational_lanes{344, 4};
inline constexpr Field m_key_violations{352, 16};
inline constexpr Field p_key_violations{368, 16};
inline constexpr Field q_key_violations{384, 16};
inline constexpr Field guid_capacity{400, 8};
inline constexpr Field client_reregister{408, 1};
inline constexpr Field subnet_timeout{411, 5};
inline constexpr Field response_time{419, 5};
inline constexpr Field error_thresholds{424, 8};
inline constexpr Field extended_speed_active{496, 4};
inline constexpr Field extended_speed_supported{500, 4};
inline constexpr Field extended_speed_enabled{507, 5};
}  // namespace port_info

namespace sm_info {
inline constexpr unsigned size = 21;
inline constexpr Field guid{0, 64};
inline constexpr Field key{64, 64};
inline constexpr Field activity{128, 32};
inline constexpr Field priority{160, 4};
inline constexpr Field state{164, 4};
inline constexpr unsigned highest_priority = 15;
inline constexpr unsigned master = 3;
}  // namespace sm_info

/// The code of an MTU, from 1 for 256 bytes to 5 for 4096.
constexpr unsigned mtu_code(std::uint32_t bytes) {
    unsigned code = 1;
    while (code < 5 && 128U << code < bytes) ++code;
    return code;
}

/// RespTimeValue and SubnetTimeout: a response takes at most 4.096 us times 2 to this power. That
/// is about a second, which allows for a busy machine.
inline constexpr std::uint8_t response_time_value = 18;

}  // namespace softhca::daemon::subnet
