// The checks of --strict on send buffers, registrations, queues and the two ends of a connection.
#include <sys/mman.h>

#include <array>
#include <set>

#include "tests/verbs-provider/verbs/strict_support.hpp"

namespace softhca::tests::strict_programs {

constexpr std::size_t mapping_size = 65536;

/// Registered memory that the program can unmap by itself.
struct Mapped {
    explicit Mapped(const Device& device)
        : start(mmap(nullptr, mapping_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                     0)),
          mr(own(ibv_reg_mr(device.pd.get(), start, mapping_size, full_access))) {}

    ibv_sge head() const { return {reinterpret_cast<std::uintptr_t>(start), 64, mr->lkey}; }
    /// The addresses stay reserved, or another mapping might take them.
    void unmap() const {
        must(mmap(start, mapping_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
                     start
                 ? 0
                 : errno,
             "mmap");
    }

    void* start;
    Handle<ibv_mr> mr;
};

// Send buffers

void reuse_after_completion(bool bug) {
    Scene scene;
    scene.a.post(scene.write());
    if (bug) scene.out.fill(1);
    succeed(scene.a);
    scene.out.fill(2);
}

void reuse_inline(bool bug) {
    Scene scene;
    scene.a.post(scene.write(bug ? 0 : IBV_SEND_INLINE));
    scene.out.fill();
    scene.a.post(scene.write());
    succeed(scene.a);
}

void reuse_with_extended_verbs(bool bug) {
    const Device device;
    Buffer buffer(device, 64);
    ibv_cq_init_attr_ex wanted{.cqe = 4};
    ibv_cq_ex* cq = ibv_create_cq_ex(device.context.get(), &wanted);
    const Handle<ibv_cq> owner = own(ibv_cq_ex_to_cq(cq));
    const Pair pair(device, {.shared_cq = owner.get(), .send_operations = IBV_QP_EX_WITH_SEND}, {});
    pair.b.receive({buffer.part(32, 32)});
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(pair.a.qp.get());
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_send(qp);
    ibv_wr_set_sge(qp, buffer.mr->lkey, buffer.all().addr, 32);
    must(ibv_wr_complete(qp), "ibv_wr_complete");
    if (bug) ++buffer.word();
    ibv_poll_cq_attr options{};
    must(eventually([&] { return ibv_start_poll(cq, &options) == 0; }) ? 0 : ETIMEDOUT, "polling");
    ibv_end_poll(cq);
    ++buffer.word();
}

void reuse_after_answer(bool bug) {
    Scene scene;
    scene.a.receive();
    scene.b.receive({scene.in.all()});
    scene.a.post({.local = {scene.out.all()}, .flags = 0});
    scene.b.post({.flags = 0});
    eventually([&] { return scene.a.query().rq_psn == scene.b.query().sq_psn; });
    if (bug) scene.out.fill(1);
    succeed(scene.a);
    scene.out.fill(2);
    scene.b.receive();
    scene.a.post({});
    succeed(scene.a);
}

/// The twin's buffer is changed by the adapter, for a peer's write or for a receive.
template <ibv_wr_opcode opcode>
void overwrite(bool bug) {
    Scene scene;
    const Buffer other(scene.device, 64);
    scene.in.fill();
    scene.a.post({IBV_WR_RDMA_WRITE, {scene.out.all()}, other.remote()});
    if (bug) {
        scene.out.fill();
    } else {
        if (opcode == IBV_WR_SEND) scene.a.receive({scene.out.all()});
        scene.b.post({opcode, {scene.in.all()}, scene.out.remote()});
        succeed(scene.b);
    }
    succeed(scene.a);
}

void reuse_then_destroy(bool bug) {
    Scene scene;
    scene.a.post(scene.write());
    if (!bug) succeed(scene.a);
    scene.out.fill();
}

// Memory that goes

void deregister_under_request(bool bug) {
    Scene scene;
    scene.a.post(scene.write());
    if (!bug) scene.a.enter(IBV_QPS_ERR);
    scene.out.mr.reset();
    scene.a.next();
}

void deregister_under_receive(bool bug) {
    Scene scene;
    scene.b.receive({scene.in.all()}, 9);
    scene.in.mr.reset();
    if (!bug) return;  // nothing will ever use it
    scene.a.post({.local = {scene.out.all()}});
    scene.b.next();
}

void unmap_under_shared_receive(bool bug) {
    const Device device;
    const Mapped memory(device);
    const Buffer out(device, 64);
    const Handle<ibv_srq> srq = create_srq(device.pd.get());
    const Pair pair(device, {.srq = srq.get()});
    must(try_receive(srq.get(), {memory.head()}, 9), "ibv_post_srq_recv");
    if (bug) memory.unmap();
    pair.a.post({.local = {out.all()}});
    succeed(pair.b);
    memory.unmap();
}

void unmap_before_post(bool bug) {
    const Scene scene;
    const Mapped memory(scene.device);
    if (bug) memory.unmap();
    scene.a.post({IBV_WR_RDMA_WRITE, {memory.head()}, scene.in.remote()});
    succeed(scene.a);
}

void unmap_under_peers_write(bool bug) {
    const Scene scene;
    const Mapped memory(scene.device);
    if (bug) memory.unmap();
    scene.a.post({IBV_WR_RDMA_WRITE, {scene.out.all()}, {memory.head().addr, memory.mr->rkey}});
    succeed(scene.a);
}

/// The classic bug of a registration cache.
void send_from_memory_mapped_anew(bool bug) {
    const Scene scene;
    const Mapped memory(scene.device);
    if (bug) {
        memory.unmap();
        must(mprotect(memory.start, mapping_size, PROT_READ | PROT_WRITE), "mprotect");
    }
    scene.a.post({IBV_WR_RDMA_WRITE, {memory.head()}, scene.in.remote()});
    succeed(scene.a);
}

/// The twin only moves and protects the pages, which the adapter still shares with it.
void send_from_discarded_memory(bool bug) {
    const Scene scene;
    const Mapped memory(scene.device), target(scene.device);
    if (bug) must(madvise(memory.start, mapping_size, MADV_DONTNEED), "madvise");
    mremap(memory.start, mapping_size, mapping_size, MREMAP_MAYMOVE | MREMAP_FIXED, target.start);
    must(mprotect(target.start, mapping_size, PROT_NONE), "mprotect");
    scene.a.post({IBV_WR_RDMA_WRITE, {memory.head()}, scene.in.remote()});
    succeed(scene.a);
}

// Queues

void signal_seldom(bool bug) {
    const Scene scene({.capacity = {4, 4, 1, 1, 0}});
    for (int i = 1; i <= 12; ++i) {
        const bool is_signalled = i % (bug ? 5 : 4) == 0;
        scene.a.post(scene.write(is_signalled ? IBV_SEND_SIGNALED : 0));
        if (is_signalled) succeed(scene.a);
    }
}

void crowd_cq_with_requests(bool bug) {
    const Scene scene({.cq_entries = 2});
    for (int i = 0; i < 8; ++i) {
        scene.a.post(scene.write());
        if (i > (bug ? 1 : 0)) succeed(scene.a);
    }
}

void crowd_cq_with_receives(bool bug) {
    const Scene scene({}, {.cq_entries = 2});
    const int burst = bug ? 3 : 2;
    for (int i = 0; i < 8; ++i) scene.b.receive();
    for (int round = 0; round < 2; ++round) {
        for (int i = 0; i < burst; ++i) scene.a.perform({});
        for (int i = 0; i < burst; ++i) succeed(scene.b);
    }
}

void send_early(bool bug) {
    const Device device;
    const Qp qp(device);
    qp.enter(IBV_QPS_INIT);
    qp.enter(IBV_QPS_RTR, qp.address());
    if (!bug) qp.enter(IBV_QPS_RTS);
    qp.post({IBV_WR_RDMA_WRITE});
}

void receive_early(bool bug) {
    const Device device;
    const Qp qp(device);
    if (!bug) qp.enter(IBV_QPS_INIT);
    qp.receive();
}

// The two ends

void write_with_own_key(bool bug) {
    const Scene scene;
    Request request = scene.write();
    if (bug) request.remote.key = scene.in.mr->lkey;
    scene.a.post(request);
    succeed(scene.a);
}

void write_with_peers_key(bool bug) {
    const Peer peer([&](const SideChannel& program) {
        const Device device;
        const Buffer target(device, 64);
        const Qp qp(device);
        program.connect(qp);
        program.tell(Remote{target.all().addr, bug ? target.mr->lkey : target.mr->rkey});
        program.hear<char>();
    });
    const Device device;
    const Buffer out(device, 64);
    const Qp qp(device);
    peer.connect(qp);
    qp.post({IBV_WR_RDMA_WRITE, {out.all()}, peer.hear<Remote>()});
    succeed(qp);
}

/// The end with the wrong PSN is ready first, so that only its first post can tell.
void agree_on_psn(bool bug) {
    const Device device;
    const Qp a(device);
    const Qp b(device);
    a.enter(IBV_QPS_INIT);
    a.enter(IBV_QPS_RTR, b.address());
    Transition start = a.transition(IBV_QPS_RTS);
    if (bug) start.attributes.sq_psn = 0x123;
    must(a.try_modify(start), "ibv_modify_qp");
    b.connect(a.address());
    a.post({IBV_WR_RDMA_WRITE});
    succeed(a);
}

void agree_on_mtu(bool bug) {
    const Scene scene({.mtu = bug ? IBV_MTU_512 : IBV_MTU_1024});
}

void read_deeply(bool bug) {
    const Scene scene({.rd_atomic = 16}, {.rd_atomic = 2});
    const int depth = bug ? 3 : 2;
    for (int i = 0; i < depth; ++i)
        scene.a.post({IBV_WR_RDMA_READ, {scene.out.all()}, scene.in.remote()});
    for (int i = 0; i < depth; ++i) succeed(scene.a);
}

struct Program {
    const char* name;
    void (*run)(bool bug);
    const char* check;
    const char* message;
};

constexpr const char* changed = "were changed before its completion";

constexpr auto programs = std::to_array<Program>({
    {"reuse_after_completion", reuse_after_completion, "send-buffer",
     "wr_id 7 were changed before"},
    {"reuse_inline", reuse_inline, "send-buffer", changed},
    {"reuse_with_extended_verbs", reuse_with_extended_verbs, "send-buffer", changed},
    {"reuse_after_answer", reuse_after_answer, "send-buffer", changed},
    {"overwrite_by_write", overwrite<IBV_WR_RDMA_WRITE>, "send-buffer", changed},
    {"overwrite_by_receive", overwrite<IBV_WR_SEND>, "send-buffer", changed},
    {"reuse_then_destroy", reuse_then_destroy, "send-buffer", changed},
    {"deregister_under_request", deregister_under_request, "deregistered-memory",
     "wr_id 7 were deregistered"},
    {"deregister_under_receive", deregister_under_receive, "deregistered-memory",
     "wr_id 9 were deregistered"},
    {"unmap_under_shared_receive", unmap_under_shared_receive, "unmapped-memory",
     "wr_id 9 were unmapped"},
    {"unmap_before_post", unmap_before_post, "unmapped-memory", "that have been unmapped"},
    {"unmap_under_peers_write", unmap_under_peers_write, "unmapped-memory",
     "unmapped while registered"},
    {"send_from_memory_mapped_anew", send_from_memory_mapped_anew, "unmapped-memory",
     "that have been unmapped"},
    {"send_from_discarded_memory", send_from_discarded_memory, "unmapped-memory",
     "that have been unmapped"},
    {"signal_seldom", signal_seldom, "unsignalled",
     "queue of 4 is filled by 4 unsignalled requests"},
    {"crowd_cq_with_requests", crowd_cq_with_requests, "cq-size",
     "of 2 entries is too small: 3 signalled"},
    {"crowd_cq_with_receives", crowd_cq_with_receives, "cq-size",
     "of 2 entries is too small: 3 completed"},
    {"send_early", send_early, "qp-state", "a send is posted in the state RTR"},
    {"receive_early", receive_early, "qp-state", "a receive is posted in the state RESET"},
    {"write_with_own_key", write_with_own_key, "lkey-as-rkey", "is an lkey of this process"},
    {"write_with_peers_key", write_with_peers_key, "lkey-as-rkey",
     "used a local key as a remote one"},
    {"agree_on_psn", agree_on_psn, "psn", "its sq_psn is 0x123, and the rq_psn of its peer"},
    {"agree_on_mtu", agree_on_mtu, "path-mtu", "its path_mtu is 1024 bytes"},
    {"read_deeply", read_deeply, "read-depth", "3 reads and atomics can be in flight"},
});

/// Each bug of these checks must be found, and its twin left alone.
void expect_findings_of(const std::set<std::string>& checks) {
    if (rerun_with({"--strict"})) return;
    for (const Program& program : programs) {
        if (!checks.contains(program.check)) continue;
        SCOPED_TRACE(program.name);
        EXPECT_THAT(expect_finding(program.run, program.check, program.message),
                    HasSubstr("  found at:\n    #0 "));
    }
}

TEST(Strict, ReportsSendBuffersThatChange) {
    expect_findings_of({"send-buffer"});
}

TEST(Strict, ReportsMemoryThatIsDeregisteredOrUnmapped) {
    expect_findings_of({"deregistered-memory", "unmapped-memory"});
}

TEST(Strict, ReportsQueuesThatAreFullOrNotReady) {
    expect_findings_of({"unsignalled", "cq-size", "qp-state"});
}

TEST(Strict, ReportsEndsThatDisagree) {
    expect_findings_of({"lkey-as-rkey", "path-mtu", "psn", "read-depth"});
}

TEST(Strict, MakesOnlyTheChecksThatAreNamed) {
    if (rerun_with({"--strict=path-mtu"})) return;
    for (const Program& program : programs) {
        SCOPED_TRACE(program.name);
        // Without their checks, these bugs make the program wait for a completion that never comes.
        if (program.run == agree_on_psn || program.run == crowd_cq_with_requests ||
            program.run == crowd_cq_with_receives)
            continue;
        const Outcome bug = outcome_of([&] {
            try {
                program.run(true);
            } catch (const std::exception&) {
                // The adapter has refused it in the ordinary way.
            }
        });
        EXPECT_EQ(bug.status == finding_status, program.run == agree_on_mtu) << bug.output;
    }
}

TEST(Strict, AFaultCountsAPollOnceHoweverManyCompletionsItTakes) {
    if (rerun_with({"--strict", "--fault", "fail=poll_cq,nth=2,errno=EIO"})) return;
    const Device device;
    const Pair pair(device);
    for (int i = 0; i < 2; ++i) pair.a.receive({});
    ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
    ASSERT_EQ(ibv_modify_qp(pair.a.qp.get(), &error, IBV_QP_STATE), 0);
    std::array<ibv_wc, 4> completions{};
    EXPECT_EQ(ibv_poll_cq(pair.a.cq, 4, completions.data()), 2);
    EXPECT_EQ(ibv_poll_cq(pair.a.cq, 4, completions.data()), -EIO);
}

TEST(Strict, ShowsWhereTheRequestWasPostedEvenWhenQuiet) {
    if (rerun_with({"--strict", "--quiet"})) return;
    EXPECT_THAT(outcome_of([] { reuse_after_completion(true); }).output,
                HasStack("posted", "reuse_after_completion"));
}

}  // namespace softhca::tests::strict_programs
