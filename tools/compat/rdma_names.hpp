#pragma once

#include <array>

// The names that iproute2's rdma prints. Its misspellings are kept, since scripts search for them.
namespace softhca::compat {

/// Indexed by PortInfo's PortPhysicalState.
inline constexpr std::array physical_state_names{
    "NOP", "SLEEP", "POLLING", "DISABLED", "ARMED", "LINK_UP", "LINK_ERROR_RECOVER", "PHY_TEST"};

/// Indexed by bit, from the lowest. A bit that has no name is null.
using FlagNames = std::array<const char*, 32>;

// clang-format off
inline constexpr FlagNames port_capability_names{
    "RESERVED", "SM", "NOTICE", "TRAP",
    "OPT_IPD", "AUTO_MIGR", "SL_MAP", "MKEY_NVRAM",
    "PKEY_NVRAM", "LED_INFO", "SM_DISABLED", "SYS_IMAGE_GUID",
    "PKEY_SW_EXT_PORT_TRAP", "CABLE_INFO", "EXTENDED_SPEEDS", "CAP_MASK2",
    "CM", "SNMP_TUNNEL", "REINIT", "DEVICE_MGMT",
    "VENDOR_CLASS", "DR_NOTICE", "CAP_MASK_NOTICE", "BOOT_MGMT",
    "LINK_LATENCY", "CLIENT_REG", "OTHER_LOCAL_CHANGES", "LINK_SPPED_WIDTH",
    "VENDOR_SPECIFIC_MADS", "MULT_PKER_TRAP", "MULT_FDB", "HIERARCHY_INFO"};

inline constexpr FlagNames device_capability_names{
    "RESIZE_MAX_WR", "BAD_PKEY_CNTR", "BAD_QKEY_CNTR", "RAW_MULTI",
    "AUTO_PATH_MIG", "CHANGE_PHY_PORT", "UD_AV_PORT_ENFORCE_PORT_ENFORCE", "CURR_QP_STATE_MOD",
    "SHUTDOWN_PORT", "INIT_TYPE", "PORT_ACTIVE_EVENT", "SYS_IMAGE_GUID",
    "RC_RNR_NAK_GEN", "SRQ_RESIZE", "N_NOTIFY_CQ", "LOCAL_DMA_LKEY",
    nullptr, "MEM_WINDOW", "UD_IP_CSUM", "UD_TSO",
    "XRC", "MEM_MGT_EXTENSIONS", "BLOCK_MULTICAST_LOOPBACK", "MEM_WINDOW_TYPE_2A",
    "MEM_WINDOW_TYPE_2B"};
// clang-format on

}  // namespace softhca::compat
