// A first verbs program. It connects two RC QPs of one process, and writes a greeting from one to
// the other. It knows nothing of softhca. docs/running.md builds it, and docs/troubleshooting.md
// makes the common mistakes in it.

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

enum { port = 1, gid_index = 1, write_id = 1, receive_id = 2 };

static struct {
    char source[32];
    char target[32];
} memory = {.source = "Hello over RDMA"};

static void require(int succeeded, const char* call) {
    if (succeeded) return;
    perror(call);
    exit(1);
}

// For the verbs that return an errno.
static void check(int error, const char* call) {
    errno = error;
    require(error == 0, call);
}

static struct ibv_qp* create_qp(struct ibv_pd* pd, struct ibv_cq* cq) {
    struct ibv_qp_init_attr attributes = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1},
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
    };
    struct ibv_qp* qp = ibv_create_qp(pd, &attributes);
    require(qp != NULL, "ibv_create_qp");
    return qp;
}

static void connect_qp(struct ibv_qp* qp, uint32_t peer) {
    struct ibv_qp_attr attributes = {
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .ah_attr = {.grh = {.sgid_index = gid_index}, .is_global = 1, .port_num = port},
        .min_rnr_timer = 12,  // 0.64 ms
        .port_num = port,
        .timeout = 14,  // 67 ms
        .retry_cnt = 7,
        .rnr_retry = 3,
    };
    require(ibv_query_gid(qp->context, port, gid_index, &attributes.ah_attr.grh.dgid) == 0,
            "ibv_query_gid");

    const int for_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    const int for_rtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const int for_rts = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC;
    attributes.qp_state = IBV_QPS_INIT;
    check(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | for_init), "ibv_modify_qp to INIT");
    attributes.qp_state = IBV_QPS_RTR;
    check(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | for_rtr), "ibv_modify_qp to RTR");
    attributes.qp_state = IBV_QPS_RTS;
    check(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | for_rts), "ibv_modify_qp to RTS");
}

static void post_receive(struct ibv_qp* qp) {
    struct ibv_recv_wr request = {.wr_id = receive_id};
    struct ibv_recv_wr* refused = NULL;
    check(ibv_post_recv(qp, &request, &refused), "ibv_post_recv");
}

// A write with immediate data uses up a receive, whose completion tells the target of the write.
static void post_write(struct ibv_qp* qp, const struct ibv_mr* mr) {
    struct ibv_sge source = {(uintptr_t)memory.source, sizeof memory.source, mr->lkey};
    struct ibv_send_wr request = {
        .wr_id = write_id,
        .sg_list = &source,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
        .wr.rdma = {.remote_addr = (uintptr_t)memory.target, .rkey = mr->rkey},
    };
    struct ibv_send_wr* refused = NULL;
    check(ibv_post_send(qp, &request, &refused), "ibv_post_send");
}

static void await_completion(struct ibv_cq* cq) {
    struct ibv_wc completion;
    int count = 0;
    while (count == 0) count = ibv_poll_cq(cq, 1, &completion);
    require(count == 1, "ibv_poll_cq");
    if (completion.status == IBV_WC_SUCCESS) return;
    fprintf(stderr, "failed completion: %s\n", ibv_wc_status_str(completion.status));
    exit(1);
}

int main(void) {
    struct ibv_device** devices = ibv_get_device_list(NULL);
    require(devices != NULL && devices[0] != NULL, "no RDMA device");
    struct ibv_context* context = ibv_open_device(devices[0]);
    require(context != NULL, "ibv_open_device");
    ibv_free_device_list(devices);

    struct ibv_pd* pd = ibv_alloc_pd(context);
    require(pd != NULL, "ibv_alloc_pd");
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    struct ibv_mr* mr = ibv_reg_mr(pd, &memory, sizeof memory, access);
    require(mr != NULL, "ibv_reg_mr");
    struct ibv_cq* send_cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    struct ibv_cq* receive_cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    require(send_cq != NULL && receive_cq != NULL, "ibv_create_cq");

    struct ibv_qp* sender = create_qp(pd, send_cq);
    struct ibv_qp* receiver = create_qp(pd, receive_cq);
    connect_qp(sender, receiver->qp_num);
    connect_qp(receiver, sender->qp_num);

    post_receive(receiver);
    post_write(sender, mr);
    await_completion(send_cq);
    await_completion(receive_cq);
    puts(memory.target);

    check(ibv_destroy_qp(sender), "ibv_destroy_qp");
    check(ibv_destroy_qp(receiver), "ibv_destroy_qp");
    check(ibv_destroy_cq(send_cq), "ibv_destroy_cq");
    check(ibv_destroy_cq(receive_cq), "ibv_destroy_cq");
    check(ibv_dereg_mr(mr), "ibv_dereg_mr");
    check(ibv_dealloc_pd(pd), "ibv_dealloc_pd");
    require(ibv_close_device(context) == 0, "ibv_close_device");
}
