#pragma once

#include <array>

#include "os/flag_names.hpp"

// The sets of flags that have members which softhca refuses. They are spelt out, since older
// headers lack some.
namespace softhca::provider::flag_names {

// clang-format off
inline constexpr auto completion_field_bits = std::to_array<const char*>({
    "BYTE_LEN", "IMM", "QP_NUM", "SRC_QP", "SLID", "SL", "DLID_PATH_BITS", "COMPLETION_TIMESTAMP",
    "CVLAN", "FLOW_TAG", "TM_INFO", "COMPLETION_TIMESTAMP_WALLCLOCK"});
inline constexpr auto qp_field_bits = std::to_array<const char*>({
    "PD", "XRCD", "CREATE_FLAGS", "MAX_TSO_HEADER", "IND_TABLE", "RX_HASH", "SEND_OPS_FLAGS"});
inline constexpr auto qp_creation_bits = std::to_array<const char*>({
    nullptr, "BLOCK_SELF_MCAST_LB", nullptr, nullptr, nullptr, nullptr, nullptr, nullptr,
    "SCATTER_FCS", "CVLAN_STRIPPING", "SOURCE_QPN", "PCI_WRITE_END_PADDING"});
inline constexpr auto send_operation_bits = std::to_array<const char*>({
    "RDMA_WRITE", "RDMA_WRITE_WITH_IMM", "SEND", "SEND_WITH_IMM", "RDMA_READ", "ATOMIC_CMP_AND_SWP",
    "ATOMIC_FETCH_AND_ADD", "LOCAL_INV", "BIND_MW", "SEND_WITH_INV", "TSO", "FLUSH", "ATOMIC_WRITE"});
inline constexpr auto srq_field_bits = std::to_array<const char*>({"TYPE", "PD", "XRCD", "CQ", "TM"});
// clang-format on

inline constexpr os::FlagNames completion_fields{"IBV_WC_EX_WITH_", completion_field_bits};
inline constexpr os::FlagNames qp_fields{"IBV_QP_INIT_ATTR_", qp_field_bits};
inline constexpr os::FlagNames qp_creation{"IBV_QP_CREATE_", qp_creation_bits};
inline constexpr os::FlagNames send_operations{"IBV_QP_EX_WITH_", send_operation_bits};
inline constexpr os::FlagNames srq_fields{"IBV_SRQ_INIT_ATTR_", srq_field_bits};

}  // namespace softhca::provider::flag_names
