// The check receive-buffer of --strict.
#include <atomic>

#include "tests/verbs-provider/verbs/strict_support.hpp"

namespace softhca::tests::strict_programs {
namespace {

/// Sends `out` from `a`, and polls the receive that `b` has posted.
void deliver(const Scene& scene) {
    scene.a.perform({.local = {scene.out.all()}});
    succeed(scene.b);
}

void store_under_receive(bool bug) {
    Scene scene;
    if (!bug) scene.in.bytes[3] = 1;
    scene.b.receive({scene.in.all()}, 9);
    if (bug) scene.in.bytes[3] = 1;
    deliver(scene);
    scene.in.fill();
}

template <ibv_wr_opcode opcode>
void store_under_request(bool bug) {
    Scene scene;
    scene.out.word() = 1;
    scene.hold();
    scene.a.post({opcode, {scene.out.part(0, 8)}, scene.in.remote(), 7});
    if (bug) scene.out.word() = 0;
    scene.release();
    succeed(scene.a);
    scene.out.word() = 2;
}

/// The twin only sets a flag before it asks for the message.
void recycle_after_asking(bool bug) {
    Scene scene;
    scene.b.receive({scene.in.all()}, 9);
    scene.in.word() = 0x0123'4567'89ab'cdef;
    if (bug) scene.in.fill();
    scene.b.perform({IBV_WR_RDMA_WRITE});
    deliver(scene);
}

/// The twin stores beyond the message, which ends in the second entry.
void store_in_scattered_receive(bool bug) {
    Scene scene;
    Buffer rest(scene.device, 64);
    scene.b.receive({scene.in.part(0, 60), rest.all()}, 9);
    rest.bytes[bug ? 3 : 4] = 1;
    deliver(scene);
}

TEST(StrictStores, ReportsAStoreThatAMessageOverwrites) {
    if (rerun_with({"--strict"})) return;
    const std::string message = "while the receive with wr_id 9 was outstanding";
    EXPECT_THAT(expect_finding(store_under_receive, "receive-buffer", message),
                AllOf(HasSubstr("changed the byte at"), HasStack("posted", "store_under_receive")));
    expect_finding(recycle_after_asking, "receive-buffer", message);
    expect_finding(store_in_scattered_receive, "receive-buffer", message);
}

TEST(StrictStores, ReportsAStoreThatAReadOrAtomicOverwrites) {
    if (rerun_with({"--strict"})) return;
    const std::string message = "while the request with wr_id 7 was outstanding";
    expect_finding(store_under_request<IBV_WR_RDMA_READ>, "receive-buffer", message);
    expect_finding(store_under_request<IBV_WR_ATOMIC_FETCH_AND_ADD>, "receive-buffer", message);
}

TEST(StrictStores, AllowsOneBufferForSeveralReceives) {
    if (rerun_with({"--strict"})) return;
    expect_clean([] {
        Scene scene;
        scene.b.receive({scene.in.all()});
        for (unsigned round = 1; round <= 3; ++round) {
            scene.b.receive({scene.in.all()});
            scene.in.fill(round);
            deliver(scene);
        }
    });
}

TEST(StrictStores, AllowsOneBufferForARequestAndItsAnswer) {
    if (rerun_with({"--strict"})) return;
    for (const unsigned flags : {0U, unsigned{IBV_SEND_INLINE}}) {
        expect_clean([&] {
            Scene scene;
            scene.a.receive({scene.out.all()});
            scene.b.receive({scene.in.all()});
            scene.in.fill();
            scene.b.perform({.local = {scene.in.all()}, .flags = flags | IBV_SEND_SIGNALED});
            succeed(scene.a);
            deliver(scene);
        });
    }
}

TEST(StrictStores, AllowsWatchingTheBufferAndClearingItsFlag) {
    if (rerun_with({"--strict"})) return;
    expect_clean([] {
        Scene scene;
        scene.out.word(7) = scene.in.word(7) = 1;
        const std::atomic_ref flag(scene.in.word(7));
        scene.b.receive({scene.in.all()});
        flag = 0;
        scene.a.perform({.local = {scene.out.all()}});
        EXPECT_EQ(flag, 1U);
        scene.in.fill();
        succeed(scene.b);
    });
}

TEST(StrictStores, AllowsAnyStoreBeforeTheQpIsConnected) {
    if (rerun_with({"--strict"})) return;
    expect_clean([] {
        const Device device;
        Buffer in(device, 64);
        const Buffer out(device, 64);
        const Qp a(device);
        const Qp b(device);
        b.enter(IBV_QPS_INIT);
        b.receive({in.all()});
        in.fill();
        b.enter(IBV_QPS_RTR, a.address());
        a.connect(b.address());
        a.perform({.local = {out.all()}});
        succeed(b);
    });
}

TEST(StrictStores, DoesNotTakeAPeersWriteForTheProgramsStore) {
    if (rerun_with({"--strict"})) return;
    expect_clean([] {
        Scene scene;
        scene.out.fill();
        scene.b.receive({scene.in.all()});
        scene.a.perform(scene.write());
        deliver(scene);
    });
}

TEST(StrictStores, CanBeSwitchedOff) {
    if (rerun_with({"--strict=no-receive-buffer"})) return;
    expect_clean([] { store_under_receive(true); });
}

}  // namespace
}  // namespace softhca::tests::strict_programs
