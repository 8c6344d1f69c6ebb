// The loops whose instructions scripts/count-instructions counts. One thread drives both ends of an
// RC connection between two adapters. After each batch of messages it has callgrind write out its
// count, under a label that gives the number of messages and their kind.
#include <valgrind/callgrind.h>

#include <array>
#include <cstdio>
#include <string>

#include "tools/common/verbs.hpp"

namespace softhca::bench {
namespace {

using namespace common;

constexpr std::uint32_t message_size = 64;
constexpr int list_length = 16;
// A batch is short enough that the progress thread stays asleep during most of them.
constexpr int messages_per_batch = 16;
constexpr int batches = 41;

enum class Api { post_send, work_request_builders };

/// One end of a connection.
struct End {
    End(ibv_device* device, Api api)
        : context(own(ibv_open_device(device), ibv_close_device, "open a device")),
          pd(allocate_pd(context.get())),
          mr(register_memory(pd.get(), buffer.data(), buffer.size())),
          cq(create_cq(context.get(), list_length)),
          qp(make_qp(api)) {}

    Owned<ibv_qp> make_qp(Api api) const {
        ibv_qp_init_attr_ex attributes{.send_cq = cq.get(),
                                       .recv_cq = cq.get(),
                                       .cap = {list_length, 1, 1, 1, 0},
                                       .qp_type = IBV_QPT_RC,
                                       .comp_mask = IBV_QP_INIT_ATTR_PD,
                                       .pd = pd.get()};
        if (api == Api::work_request_builders) {
            attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            attributes.send_ops_flags = IBV_QP_EX_WITH_SEND;
        }
        return own(ibv_create_qp_ex(context.get(), &attributes), ibv_destroy_qp, "create a QP");
    }

    /// Polls once, and returns the number of completions.
    int poll() const {
        ibv_wc completion;
        return static_cast<int>(poll_cq(cq.get(), {&completion, 1}).size());
    }

    alignas(64) std::array<std::uint8_t, message_size> buffer{};
    Owned<ibv_context> context;
    Owned<ibv_pd> pd;
    Owned<ibv_mr> mr;
    Owned<ibv_cq> cq;
    Owned<ibv_qp> qp;
    ibv_sge entry{reinterpret_cast<std::uintptr_t>(buffer.data()), message_size, mr->lkey};
};

struct Connection {
    Connection(ibv_device** devices, Api api)
        : requester(devices[0], api), responder(devices[1], api) {
        constexpr std::uint8_t timeout = 20;  // 4 s, so that a slow machine retransmits nothing
        connect_qp(requester.qp.get(), QpAddress::of(*responder.qp), IBV_MTU_1024, timeout);
        connect_qp(responder.qp.get(), QpAddress::of(*requester.qp), IBV_MTU_1024, timeout);
        requester.buffer.fill(1);
    }

    /// Calls `post` for `length` messages at a time, and waits for them after each call.
    void measure(const char* kind, ibv_wr_opcode opcode, int length, auto post) {
        const std::string label = std::to_string(messages_per_batch) + " x " + kind;
        for (int batch = 0; batch < batches; ++batch) {
            CALLGRIND_ZERO_STATS;
            for (int posted = 0; posted < messages_per_batch; posted += length) {
                int receives = opcode == IBV_WR_SEND ? 1 : 0;
                if (receives != 0) post_receive(responder.qp.get(), responder.entry);
                post();
                for (int requests = 1; receives + requests > 0;) {
                    receives -= responder.poll();
                    requests -= requester.poll();
                }
            }
            CALLGRIND_DUMP_STATS_AT(label.c_str());
        }
        require(requester.buffer == responder.buffer, "find the data at its destination");
    }

    End requester;
    End responder;
};

/// Posts lists of `length` requests, of which the last is signalled.
void measure_post_send(ibv_device** devices, const char* kind, ibv_wr_opcode opcode, int length) {
    Connection connection(devices, Api::post_send);
    std::array<ibv_send_wr, list_length> list{};
    for (int i = 0; i < length; ++i) {
        list[i] = {.sg_list = &connection.requester.entry, .num_sge = 1, .opcode = opcode};
        list[i].wr.rdma = {connection.responder.entry.addr, connection.responder.mr->rkey};
        if (i > 0) list[i - 1].next = &list[i];
    }
    list[length - 1].send_flags = IBV_SEND_SIGNALED;
    connection.measure(kind, opcode, length,
                       [&] { post_send(connection.requester.qp.get(), list[0]); });
}

void measure_builders(ibv_device** devices, const char* kind) {
    Connection connection(devices, Api::work_request_builders);
    ibv_qp_ex* const qp = ibv_qp_to_qp_ex(connection.requester.qp.get());
    const ibv_sge& entry = connection.requester.entry;
    connection.measure(kind, IBV_WR_SEND, 1, [&] {
        ibv_wr_start(qp);
        qp->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_send(qp);
        ibv_wr_set_sge(qp, entry.lkey, entry.addr, entry.length);
        check_verb(ibv_wr_complete(qp), "post a request");
    });
}

void measure() {
    int count = 0;
    const auto devices = list_devices(&count);
    require(count >= 2 && RUNNING_ON_VALGRIND != 0, "count here; run scripts/count-instructions");
    CALLGRIND_START_INSTRUMENTATION;
    measure_post_send(devices.get(), "Send", IBV_WR_SEND, 1);
    measure_builders(devices.get(), "Send by `ibv_wr_*`");
    measure_post_send(devices.get(), "Write", IBV_WR_RDMA_WRITE, 1);
    measure_post_send(devices.get(), "Read", IBV_WR_RDMA_READ, 1);
    measure_post_send(devices.get(), "Write in a list", IBV_WR_RDMA_WRITE, list_length);
}

}  // namespace
}  // namespace softhca::bench

int main() try { softhca::bench::measure(); } catch (const std::exception& error) {
    std::fprintf(stderr, "softhca-instruction-count: %s\n", error.what());
    return 1;
}
