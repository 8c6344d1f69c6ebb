#pragma once

#include "os/flag_names.hpp"

// The names of flags, for the message that refuses those that softhca lacks. They are spelt out,
// since older headers lack some.
namespace softhca::provider::optional_flags {

// clang-format off
inline constexpr os::FlagNames completion_fields{"IBV_WC_EX_WITH_", {
    "BYTE_LEN", "IMM", "QP_NUM", "SRC_QP", "SLID", "SL", "DLID_PATH_BITS", "COMPLETION_TIMESTAMP",
    "CVLAN", "FLOW_TAG", "TM_INFO", "COMPLETION_TIMESTAMP_WALLCLOCK"}};
inline constexpr os::FlagNames qp_fields{"IBV_QP_INIT_ATTR_", {
    "PD", "XRCD", "CREATE_FLAGS", "MAX_TSO_HEADER", "IND_TABLE", "RX_HASH", "SEND_OPS_FLAGS"}};
inline constexpr os::FlagNames qp_creation{"IBV_QP_CREATE_", {
    nullptr, "BLOCK_SELF_MCAST_LB", nullptr, nullptr, nullptr, nullptr, nullptr, nullptr,
    "SCATTER_FCS", "CVLAN_STRIPPING", "SOURCE_QPN", "PCI_WRITE_END_PADDING"}};
inline constexpr os::FlagNames send_operations{"IBV_QP_EX_WITH_", {
    "RDMA_WRITE", "RDMA_WRITE_WITH_IMM", "SEND", "SEND_WITH_IMM", "RDMA_READ", "ATOMIC_CMP_AND_SWP",
    "ATOMIC_FETCH_AND_ADD", "LOCAL_INV", "BIND_MW", "SEND_WITH_INV", "TSO", "FLUSH", "ATOMIC_WRITE"}};
inline constexpr os::FlagNames srq_fields{"IBV_SRQ_INIT_ATTR_", {"TYPE", "PD", "XRCD", "CQ", "TM"}};
// clang-format on

}  // namespace softhca::provider::optional_flags
