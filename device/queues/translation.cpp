#include "device/queues/translation.hpp"

#include <array>

#include "os/error.hpp"

namespace softhca::device {
namespace {

using transport::Extra;
using transport::Operation;
using transport::Status;

struct VerbsStatus {
    ibv_wc_status code;
    std::string_view name;
};

constexpr VerbsStatus verbs_status(Status status) {
    switch (status) {
    case Status::success: return {IBV_WC_SUCCESS, "success"};
    case Status::local_length_error: return {IBV_WC_LOC_LEN_ERR, "local length error"};
    case Status::local_operation_error: return {IBV_WC_LOC_QP_OP_ERR, "local QP operation error"};
    case Status::local_protection_error: return {IBV_WC_LOC_PROT_ERR, "local protection error"};
    case Status::local_access_error: return {IBV_WC_LOC_ACCESS_ERR, "local access error"};
    case Status::flushed: return {IBV_WC_WR_FLUSH_ERR, "flushed"};
    case Status::window_error: return {IBV_WC_MW_BIND_ERR, "memory window error"};
    case Status::bad_response: return {IBV_WC_BAD_RESP_ERR, "bad response"};
    case Status::remote_invalid_request: return {IBV_WC_REM_INV_REQ_ERR, "invalid request"};
    case Status::remote_access_error: return {IBV_WC_REM_ACCESS_ERR, "remote access error"};
    case Status::remote_operation_error: return {IBV_WC_REM_OP_ERR, "remote operation error"};
    case Status::retry_exceeded: return {IBV_WC_RETRY_EXC_ERR, "retries exceeded"};
    case Status::rnr_retry_exceeded: return {IBV_WC_RNR_RETRY_EXC_ERR, "RNR retries exceeded"};
    }
    return {IBV_WC_GENERAL_ERR, "error"};
}

constexpr ibv_wc_opcode verbs_opcode(Operation operation) {
    switch (operation) {
    case Operation::send:
    case Operation::unsupported: break;
    case Operation::write: return IBV_WC_RDMA_WRITE;
    case Operation::read: return IBV_WC_RDMA_READ;
    case Operation::compare_swap: return IBV_WC_COMP_SWAP;
    case Operation::fetch_add: return IBV_WC_FETCH_ADD;
    case Operation::bind_window: return IBV_WC_BIND_MW;
    case Operation::invalidate: return IBV_WC_LOCAL_INV;
    case Operation::receive: return IBV_WC_RECV;
    case Operation::write_received: return IBV_WC_RECV_RDMA_WITH_IMM;
    }
    return IBV_WC_SEND;
}

constexpr Operation operation_of(ibv_wr_opcode opcode) {
    switch (opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_INV:
    case IBV_WR_SEND_WITH_IMM: return Operation::send;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM: return Operation::write;
    case IBV_WR_RDMA_READ: return Operation::read;
    case IBV_WR_ATOMIC_CMP_AND_SWP: return Operation::compare_swap;
    case IBV_WR_ATOMIC_FETCH_AND_ADD: return Operation::fetch_add;
    case IBV_WR_BIND_MW: return Operation::bind_window;
    case IBV_WR_LOCAL_INV: return Operation::invalidate;
    default: return Operation::unsupported;
    }
}

constexpr Extra extra_of(ibv_wr_opcode opcode) {
    if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
        return Extra::immediate;
    return opcode == IBV_WR_SEND_WITH_INV || opcode == IBV_WR_LOCAL_INV ? Extra::invalidate
                                                                        : Extra::none;
}

transport::WindowBinding window_binding(const ibv_send_wr& request) {
    const ibv_mw_bind_info& info = request.bind_mw.bind_info;
    return {.window_key = request.bind_mw.mw != nullptr ? request.bind_mw.mw->rkey : 0,
            .new_key = request.bind_mw.rkey,
            .region_key = info.mr != nullptr ? info.mr->lkey : 0,
            .access = info.mw_access_flags,
            .address = info.addr,
            .length = info.length};
}

}  // namespace

void translate(const ibv_send_wr& request, transport::SendRequest& result) {
    const Operation operation = operation_of(request.opcode);
    const Extra extra = extra_of(request.opcode);
    const bool has_payload = operation == Operation::send || operation == Operation::write;
    result.id = request.wr_id;
    result.operation = operation;
    result.extra = extra;
    result.signaled = (request.send_flags & IBV_SEND_SIGNALED) != 0;
    result.fenced = (request.send_flags & IBV_SEND_FENCE) != 0;
    result.solicited = (request.send_flags & IBV_SEND_SOLICITED) != 0;
    result.is_inline = (request.send_flags & IBV_SEND_INLINE) != 0 && has_payload;
    result.immediate = extra != Extra::none ? request.imm_data : 0;
    result.xrc_srq = request.qp_type.xrc.remote_srqn;
    result.detail.emplace<std::monostate>();
    if (is_atomic(operation)) {
        const auto& atomic = request.wr.atomic;
        result.remote_key = atomic.rkey;
        result.remote_address = atomic.remote_addr;
        result.operands = operation == Operation::fetch_add
                              ? transport::AtomicOperands{atomic.compare_add, 0}
                              : transport::AtomicOperands{atomic.swap, atomic.compare_add};
    } else if (operation == Operation::bind_window) {
        result.detail = window_binding(request);
    } else {
        result.remote_key = request.wr.rdma.rkey;
        result.remote_address = request.wr.rdma.remote_addr;
    }
}

void translate(const transport::Completion& completion, std::uint32_t qpn, ibv_wc& result) {
    result = {};
    result.wr_id = completion.id;
    result.status = verbs_status(completion.status).code;
    result.opcode = verbs_opcode(completion.operation);
    result.byte_len = completion.length;
    result.imm_data = completion.immediate;
    result.qp_num = qpn;
    result.src_qp = completion.xrc_srq;
    if (completion.extra == Extra::immediate) result.wc_flags = IBV_WC_WITH_IMM;
    if (completion.extra == Extra::invalidate) result.wc_flags = IBV_WC_WITH_INV;
    if (completion.grh != transport::Grh::none) result.wc_flags |= IBV_WC_GRH;
    if (completion.source_lid != 0) {
        result.src_qp = completion.source_qp;
        result.slid = completion.source_lid;
        result.sl = completion.service_level;
        result.dlid_path_bits = static_cast<std::uint8_t>(completion.destination_lid);
    } else if (completion.grh != transport::Grh::none) {
        result.src_qp = completion.source_qp;
        // RoCE adapters report the kind of network header in this field, and UCX relies on it.
        result.sl = completion.grh == transport::Grh::ipv4 ? 2 : 1;
    }
}

transport::Service service_of(ibv_qp_type type) {
    switch (type) {
    case IBV_QPT_RC: return transport::Service::rc;
    case IBV_QPT_UC: return transport::Service::uc;
    case IBV_QPT_UD: return transport::Service::ud;
    case IBV_QPT_XRC_SEND:
    case IBV_QPT_XRC_RECV: return transport::Service::xrc;
    default: throw os::Error(EOPNOTSUPP, "QP type ", name_of(type), " is not supported");
    }
}

std::string_view name_of(Status status) {
    return verbs_status(status).name;
}

std::string_view name_of(ibv_qp_state state) {
    constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    return state < names.size() ? names[state] : "an unknown state";
}

std::string name_of(ibv_qp_type type) {
    switch (type) {
    case IBV_QPT_RC: return "IBV_QPT_RC";
    case IBV_QPT_UC: return "IBV_QPT_UC";
    case IBV_QPT_UD: return "IBV_QPT_UD";
    case IBV_QPT_RAW_PACKET: return "IBV_QPT_RAW_PACKET";
    case IBV_QPT_XRC_SEND: return "IBV_QPT_XRC_SEND";
    case IBV_QPT_XRC_RECV: return "IBV_QPT_XRC_RECV";
    case IBV_QPT_DRIVER: return "IBV_QPT_DRIVER";
    }
    return std::to_string(type);
}

}  // namespace softhca::device
