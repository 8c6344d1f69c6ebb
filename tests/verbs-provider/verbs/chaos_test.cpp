// Correct programs get right results under --chaos.
#include <sys/mman.h>

#include <atomic>
#include <random>

#include "tests/verbs-provider/verbs/addressing.hpp"
#include "tests/verbs-provider/verbs/xrc.hpp"

namespace softhca::tests {
namespace {

const Command without_stalls{"--chaos=no-stalls", "--seed", "1"};

/// Posts bursts of random requests, and compares the memory with that of a model in which they run
/// one after another. A fence follows each read and atomic, as the rules demand.
void expect_results_of_running_in_order(unsigned seed) {
    constexpr std::size_t size = 16 * 1024;
    const Device device;
    const Pair pair(device, {.timeout = 12});
    Buffer local(device, size);
    Buffer remote(device, size);
    local.fill(seed);
    Data local_model = local.bytes;
    Data remote_model = remote.bytes;
    std::mt19937 random(seed);
    for (int burst = 0; burst < 20; ++burst) {
        unsigned flags = IBV_SEND_SIGNALED;
        constexpr std::size_t count = 8;
        for (std::size_t i = 0; i < count; ++i) {
            // Each request has a local buffer of its own, but their remote ranges overlap.
            const std::size_t length = 8 + random() % (size / count - 8);
            const std::size_t here = i * size / count;
            const std::size_t there = random() % (size / 4) / 8 * 8;
            Request request{{}, {local.part(here, length)}, remote.remote(there), i, flags};
            request.opcode = std::array{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                        IBV_WR_ATOMIC_FETCH_AND_ADD}[random() % 3];
            if (request.opcode == IBV_WR_RDMA_WRITE) {
                std::copy_n(&local_model[here], length, &remote_model[there]);
            } else if (request.opcode == IBV_WR_RDMA_READ) {
                std::copy_n(&remote_model[there], length, &local_model[here]);
            } else {
                request.local[0].length = 8;
                request.compare_add = random();
                std::copy_n(&remote_model[there], 8, &local_model[here]);
                *reinterpret_cast<std::uint64_t*>(&remote_model[there]) += request.compare_add;
            }
            pair.a.post(request);
            flags = IBV_SEND_SIGNALED | (request.opcode != IBV_WR_RDMA_WRITE ? IBV_SEND_FENCE : 0);
        }
        for (std::size_t i = 0; i < count; ++i) ASSERT_THAT(pair.a.next(), Succeeded(i));
        ASSERT_TRUE(local.bytes == local_model && remote.bytes == remote_model) << burst;
    }
}

TEST(Chaos, FencedRequestsGiveTheResultsOfRunningInOrder) {
    if (rerun_with(without_stalls)) return;
    for (const unsigned seed : {1, 2, 3}) expect_results_of_running_in_order(seed);
}

TEST(Chaos, SoDoRequestsThatAreLostAndRepeated) {
    if (rerun_with({"--chaos=no-stalls", "--strict", "--seed", "1", "--fault",
                    "drop=2%; duplicate=5%,opcode=write+atomic"}))
        return;
    expect_results_of_running_in_order(4);
}

TEST(Chaos, WritesThatSelectiveRepeatHasKeptStayInOrder) {
    if (rerun_with({"--chaos=unordered-placement", "--seed", "1", "--recovery", "selective-repeat",
                    "--fault", "drop,opcode=write,every=7"}))
        return;
    constexpr std::size_t size = 512;
    constexpr std::size_t writes = 9;
    const Device device;
    const Pair pair(device, {.timeout = 12});
    Buffer out(device, writes * size);
    const Buffer in(device, size);
    for (unsigned round = 1; round <= 20; ++round) {
        out.fill(round);
        for (std::size_t i = 0; i < writes; ++i)
            pair.a.post({IBV_WR_RDMA_WRITE, {out.part(i * size, size)}, in.remote()});
        for (std::size_t i = 0; i < writes; ++i) ASSERT_THAT(pair.a.next(), Succeeded());
        ASSERT_TRUE(std::ranges::equal(in.bytes, std::span(out.bytes).last(size))) << round;
    }
}

TEST(Chaos, UnreliableMessagesArriveWhole) {
    if (rerun_with(without_stalls)) return;
    const Device device;
    Buffer out(device, 3000);
    const Buffer in(device, grh_size + 3000);
    const Pair uc(device, {.access = IBV_ACCESS_REMOTE_WRITE, .type = IBV_QPT_UC});
    const Qp ud(device, {.type = IBV_QPT_UD});
    ud.connect({});
    const auto ah = create_ah(device.pd.get(), vector_to(ud.address().gid));
    for (unsigned round = 1; round <= 20; ++round) {
        out.fill(round);
        uc.b.receive({in.part(grh_size, 3000)});
        ASSERT_THAT(uc.a.perform({.local = {out.all()}}), Succeeded());
        ASSERT_THAT(uc.b.next(), Succeeded());
        ASSERT_TRUE(std::ranges::equal(std::span(in.bytes).subspan(grh_size), out.bytes));

        out.fill(100 + round);
        ud.receive({in.all()});
        ASSERT_THAT(ud.perform({.local = {out.all()}, .to = {ah.get(), ud.qp->qp_num}}),
                    Succeeded());
        ASSERT_THAT(ud.next(), Succeeded());
        ASSERT_TRUE(std::ranges::equal(std::span(in.bytes).subspan(grh_size), out.bytes));
    }
}

TEST(Chaos, MessagesForSeveralXrcSrqsEachReachTheirOwn) {
    if (rerun_with(without_stalls)) return;
    const Device device;
    const auto domain = own(open_xrcd(device));
    const Pair pair(device, {.type = IBV_QPT_XRC_SEND},
                    {.type = IBV_QPT_XRC_RECV, .xrcd = domain.get()});
    Buffer out(device, 3000);
    for (unsigned round = 1; round <= 10; ++round) {
        const std::array<XrcTarget, 2> targets{{{device, domain.get()}, {device, domain.get()}}};
        out.fill(round);
        for (const XrcTarget& target : targets)
            pair.a.post({.local = {out.all()}, .xrc_srq = target.number});
        for (const XrcTarget& target : targets) {
            ASSERT_THAT(next_completion(target.cq.get()), Succeeded());
            ASSERT_EQ(target.buffer.bytes, out.bytes);
            ASSERT_THAT(pair.a.next(), Succeeded());
        }
    }
}

TEST(Chaos, AWriteThatRacesWithDeregistrationSucceedsOnlyIfAllOfItWasPlaced) {
    if (rerun_with({"--chaos=unordered-placement,overtaking", "--seed", "1", "--quiet"})) return;
    const Device device;
    Buffer out(device, 1024);
    out.fill();
    for (int round = 0; round < 20; ++round) {
        const Pair pair(device);
        Buffer in(device, 1024);
        pair.a.post({IBV_WR_RDMA_WRITE, {out.all()}, in.remote()});
        while (pair.b.query().rq_psn != pair.a.query().sq_psn || pair.a.query().sq_psn == 0)
            completions_in(pair.b.cq);
        in.mr.reset();
        const Data at_deregistration = in.bytes;
        const bool has_succeeded = pair.a.next().status == IBV_WC_SUCCESS;
        ASSERT_EQ(at_deregistration, has_succeeded ? out.bytes : Data(1024));
    }
}

TEST(Chaos, AQpThatIsDestroyedAcknowledgesWhatItHasAccepted) {
    if (rerun_with({"--chaos=unordered-placement", "--seed", "1"})) return;
    const Device device;
    const Buffer out(device, 1024);
    const Buffer in(device, 1024);
    for (int round = 0; round < 20; ++round) {
        Pair pair(device, {.retries = 0});
        pair.a.post({IBV_WR_RDMA_WRITE, {out.all()}, in.remote()});
        while (pair.b.query().rq_psn != pair.a.query().sq_psn) completions_in(pair.b.cq);
        pair.b.qp.reset();
        ASSERT_THAT(pair.a.next(), Succeeded());
    }
}

TEST(Chaos, AtomicsOfTwoProcessesOnOnePageLoseNothing) {
    if (rerun_with(without_stalls)) return;
    constexpr std::uint64_t each = 300;
    auto* counter = static_cast<std::uint64_t*>(
        mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    const auto add = [&](const SideChannel& other) {
        const Device device;
        const Pair pair(device);
        const Buffer result(device, 8);
        const auto mr = own(ibv_reg_mr(device.pd.get(), counter, 8, full_access));
        other.meet();
        for (std::uint64_t i = 0; i < each; ++i) {
            const Remote word{reinterpret_cast<std::uintptr_t>(counter), mr->rkey};
            ASSERT_THAT(pair.a.perform({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                                        .local = {result.all()},
                                        .remote = word,
                                        .compare_add = 1}),
                        Succeeded());
        }
    };
    Peer peer(add);
    add(peer);
    ASSERT_EQ(peer.wait(), 0);
    EXPECT_EQ(std::atomic_ref(*counter).load(), 2 * each);
}

TEST(Chaos, TheAdapterSaysThatItsAtomicsAreOnlyItsOwn) {
    if (rerun_with({"--chaos"})) return;
    EXPECT_EQ(Device().limits().atomic_cap, IBV_ATOMIC_HCA);
}

TEST(Chaos, WithoutThatFreedomItsAtomicsAreGlobal) {
    if (rerun_with({"--chaos=no-hca-atomics"})) return;
    EXPECT_EQ(Device().limits().atomic_cap, IBV_ATOMIC_GLOB);
}

}  // namespace
}  // namespace softhca::tests
