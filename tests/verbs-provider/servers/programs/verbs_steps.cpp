// An echo of one datagram, through libibverbs alone.

#include <infiniband/verbs.h>
#include <unistd.h>

#include <cstdint>

#include "tests/verbs-provider/servers/programs/steps.hpp"

namespace softhca::tests::host {
namespace {

constexpr std::uint32_t echo_qkey = 0x11111111;

ibv_context* opened_device;
ibv_comp_channel* completion_channel;

class DatagramPort {
public:
    /// Sleeps on the completion channel, if the script has made one.
    DatagramPort()
        : pd_(must(ibv_alloc_pd(opened_device), "ibv_alloc_pd")),
          cq_(must(ibv_create_cq(opened_device, 4, nullptr, completion_channel, 0),
                   "ibv_create_cq")),
          mr_(must(ibv_reg_mr(pd_.get(), &header_, sizeof header_, int{IBV_ACCESS_LOCAL_WRITE}),
                   "ibv_reg_mr")) {
        ibv_qp_init_attr shape{
            .send_cq = cq_.get(), .recv_cq = cq_.get(), .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_UD};
        qp_.reset(must(ibv_create_qp(pd_.get(), &shape), "ibv_create_qp"));
        enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
        enter(IBV_QPS_RTR, 0);
        enter(IBV_QPS_RTS, IBV_QP_SQ_PSN);

        ibv_ah_attr here{.grh = {.sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1};
        must(ibv_query_gid(opened_device, 1, 1, &here.grh.dgid), "ibv_query_gid");
        ah_.reset(must(ibv_create_ah(pd_.get(), &here), "ibv_create_ah"));

        ibv_sge room{reinterpret_cast<std::uintptr_t>(&header_), sizeof header_, mr_->lkey};
        ibv_recv_wr request{.sg_list = &room, .num_sge = 1};
        ibv_recv_wr* bad = nullptr;
        must(ibv_post_recv(qp_.get(), &request, &bad), "ibv_post_recv");
        must(ibv_req_notify_cq(cq_.get(), 0), "ibv_req_notify_cq");
    }

    std::uint32_t number() const { return qp_->qp_num; }

    void send_to(std::uint32_t qpn) {
        ibv_send_wr request{.opcode = IBV_WR_SEND};
        request.wr.ud = {ah_.get(), qpn, echo_qkey};
        ibv_send_wr* bad = nullptr;
        must(ibv_post_send(qp_.get(), &request, &bad), "ibv_post_send");
    }

    /// Returns the sender's QP number.
    std::uint32_t receive() {
        if (completion_channel != nullptr) {
            ibv_cq* cq = nullptr;
            void* context = nullptr;
            must(ibv_get_cq_event(completion_channel, &cq, &context), "ibv_get_cq_event");
            ibv_ack_cq_events(cq, 1);
        }
        ibv_wc completion{};
        while (ibv_poll_cq(cq_.get(), 1, &completion) == 0) usleep(1000);
        must(completion.status, "the receive");
        return completion.src_qp;
    }

private:
    void enter(ibv_qp_state state, int mask) {
        ibv_qp_attr attributes{.qp_state = state, .qkey = echo_qkey, .port_num = 1};
        must(ibv_modify_qp(qp_.get(), &attributes, IBV_QP_STATE | mask), "ibv_modify_qp");
    }

    ibv_grh header_{};
    Owned<ibv_pd, ibv_dealloc_pd> pd_;
    Owned<ibv_cq, ibv_destroy_cq> cq_;
    Owned<ibv_mr, ibv_dereg_mr> mr_;
    Owned<ibv_qp, ibv_destroy_qp> qp_;
    Owned<ibv_ah, ibv_destroy_ah> ah_;
};

std::unique_ptr<DatagramPort> datagram_port;

void open_device(const std::string&) {
    const Owned<ibv_device*, ibv_free_device_list> devices(
        must(ibv_get_device_list(nullptr), "ibv_get_device_list"));
    opened_device = must(ibv_open_device(must(*devices, "finding a device")), "ibv_open_device");
}

void close_device(const std::string&) {
    datagram_port.reset();
    must(ibv_close_device(opened_device), "ibv_close_device");
}

void make_channel(const std::string&) {
    completion_channel = must(ibv_create_comp_channel(opened_device), "ibv_create_comp_channel");
}

void echo(const std::string&) {
    say(os::text("ready ", datagram_port->number()));
    datagram_port->send_to(datagram_port->receive());
}

void ping(const std::string& qpn) {
    datagram_port->send_to(std::stoi(qpn));
    datagram_port->receive();
}

}  // namespace

Steps verbs_steps() {
    return {{"open", open_device},
            {"close_device", close_device},
            {"channel", make_channel},
            {"qp", [](const std::string&) { datagram_port = std::make_unique<DatagramPort>(); }},
            {"echo", echo},
            {"ping", ping}};
}

}  // namespace softhca::tests::host
