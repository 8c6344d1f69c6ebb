#pragma once

#include <algorithm>
#include <array>
#include <string_view>

// The calls that a fault can name. Extended forms, such as ibv_create_qp_ex and ibv_wr_complete,
// count as the plain ones.
namespace softhca::fabric {

/// The calls that make, query or use something.
inline constexpr auto working_calls = std::to_array<std::string_view>({
    // clang-format off
    "ibv_open_device", "ibv_query_device", "ibv_query_port", "ibv_query_gid",
    "ibv_query_rt_values", "ibv_alloc_pd", "ibv_alloc_parent_domain", "ibv_alloc_td", "ibv_reg_mr",
    "ibv_rereg_mr", "ibv_alloc_null_mr", "ibv_advise_mr", "ibv_alloc_mw", "ibv_bind_mw",
    "ibv_alloc_dm", "ibv_reg_dm_mr", "ibv_memcpy_to_dm", "ibv_memcpy_from_dm", "ibv_open_xrcd",
    "ibv_create_comp_channel", "ibv_create_cq", "ibv_resize_cq", "ibv_req_notify_cq", "ibv_poll_cq",
    "ibv_create_srq", "ibv_modify_srq", "ibv_query_srq", "ibv_get_srq_num", "ibv_post_srq_recv",
    "ibv_create_qp", "ibv_modify_qp", "ibv_query_qp", "ibv_post_send", "ibv_post_recv",
    "ibv_create_ah", "ibv_attach_mcast",
    "rdma_create_event_channel", "rdma_create_id", "rdma_migrate_id", "rdma_set_option",
    "rdma_bind_addr", "rdma_listen", "rdma_resolve_addr", "rdma_resolve_route", "rdma_init_qp_attr",
    "rdma_connect", "rdma_accept", "rdma_establish", "rdma_notify", "rdma_join_multicast",
    "rdma_get_cm_event", "rdma_write_cm_event",
    // clang-format on
});

/// The calls that give something up. If one fails, the object stays as it was.
inline constexpr auto releasing_calls = std::to_array<std::string_view>({
    // clang-format off
    "ibv_dealloc_pd", "ibv_dealloc_td", "ibv_dereg_mr", "ibv_dealloc_mw", "ibv_free_dm",
    "ibv_close_xrcd", "ibv_destroy_cq", "ibv_destroy_srq", "ibv_destroy_qp", "ibv_destroy_ah",
    "ibv_detach_mcast", "rdma_reject", "rdma_disconnect", "rdma_leave_multicast", "rdma_destroy_id",
    // clang-format on
});

constexpr bool is_releasing_call(std::string_view call) {
    return std::ranges::find(releasing_calls, call) != releasing_calls.end();
}

constexpr bool is_failable_call(std::string_view call) {
    return std::ranges::find(working_calls, call) != working_calls.end() || is_releasing_call(call);
}

/// These calls are counted for each QP, and the others for each process.
constexpr bool is_posting_call(std::string_view call) {
    return call == "ibv_post_send" || call == "ibv_post_recv";
}

}  // namespace softhca::fabric
