// The check freed-memory of --strict.
#include <malloc.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <utility>

#include "tests/verbs-provider/verbs/strict_support.hpp"

namespace softhca::tests::strict_programs {
namespace {

/// A registered heap block that the program can free by itself.
struct HeapBlock {
    explicit HeapBlock(const Device& device, std::size_t size = 256)
        : start(std::calloc(1, size)),
          mr(own(ibv_reg_mr(device.pd.get(), start, size, full_access))) {}
    HeapBlock(const HeapBlock&) = delete;
    ~HeapBlock() { std::free(start); }

    ibv_sge head(std::uint32_t length = 64) const {
        return {reinterpret_cast<std::uintptr_t>(mr->addr), length, mr->lkey};
    }
    Remote remote() const { return {head().addr, mr->rkey}; }
    [[gnu::noinline]] void free_block() { std::free(std::exchange(start, nullptr)); }

    void* start;
    Handle<ibv_mr> mr;
};

template <ibv_wr_opcode opcode, bool is_late>
void free_under_request(bool bug) {
    const Scene scene;
    HeapBlock block(scene.device);
    scene.b.receive({scene.in.all()});
    if (is_late) scene.hold();
    scene.a.post({opcode, {block.head(8)}, scene.in.remote(), 7});
    if (bug) block.free_block();
    if (is_late) scene.release();
    succeed(scene.a);
    block.free_block();
}

template <std::size_t size>
void free_under_receive(bool bug) {
    const Scene scene;
    HeapBlock block(scene.device, size);
    scene.b.receive({block.head()}, 9);
    if (bug) block.free_block();
    scene.a.perform({.local = {scene.out.all()}});
    block.free_block();  // the message has arrived, so this does no harm
    succeed(scene.b);
}

void reallocate_under_receive(bool bug) {
    const Scene scene;
    HeapBlock block(scene.device);
    const auto shrink = [&] {
        block.start = std::realloc(std::exchange(block.start, nullptr), 200);
    };
    scene.b.receive({block.head()}, 9);
    if (bug) shrink();
    Buffer message(scene.device, 64);
    message.fill();
    scene.a.perform({.local = {message.all()}});
    succeed(scene.b);
    shrink();
    EXPECT_EQ(std::memcmp(block.start, message.bytes.data(), 64), 0);
}

void delete_under_shared_receive(bool bug) {
    const Device device;
    const Buffer out(device, 64);
    Buffer in(device, 64);
    const Handle<ibv_srq> srq = create_srq(device.pd.get());
    const Pair pair(device, {.srq = srq.get()});
    must(try_receive(srq.get(), {in.all()}, 9), "ibv_post_srq_recv");
    if (bug) in.bytes = Data();
    pair.a.post({.local = {out.all()}});
    succeed(pair.b);
}

void free_before_post(bool bug) {
    const Scene scene;
    HeapBlock block(scene.device);
    if (bug) block.free_block();
    scene.a.perform({IBV_WR_RDMA_WRITE, {block.head()}, scene.in.remote(), 7});
}

template <ibv_wr_opcode opcode>
void free_under_peer(bool bug) {
    const Scene scene;
    HeapBlock block(scene.device);
    if (bug) block.free_block();
    scene.a.post({opcode, {scene.out.part(0, 8)}, block.remote()});
    succeed(scene.a);
}

class StrictHeap : public ::testing::Test {
protected:
    static void expect_found(void (*program)(bool), const std::string& message) {
        EXPECT_THAT(expect_finding(program, "freed-memory", message),
                    HasStack("freed", "free_block"));
    }
};

/// A sanitizer has an allocator of its own, from which --strict can keep no block.
class StrictQuarantine : public StrictHeap {
protected:
    void SetUp() override {
#ifdef SOFTHCA_SANITIZED
        GTEST_SKIP() << "the allocator is a sanitizer's";
#endif
    }
};

TEST_F(StrictHeap, ReportsTheBufferOfASendOrWriteThatIsFreedBeforeThePoll) {
    if (rerun_with({"--strict"})) return;
    expect_found(free_under_request<IBV_WR_SEND, false>, "wr_id 7 were freed before");
    expect_found(free_under_request<IBV_WR_RDMA_WRITE, false>, "wr_id 7 were freed before");
}

TEST_F(StrictHeap, ReportsAReadOrAtomicThatReturnsIntoAFreedBlock) {
    if (rerun_with({"--strict"})) return;
    const std::string message = "for the request with wr_id 7, whose buffer was freed";
    expect_found(free_under_request<IBV_WR_RDMA_READ, true>, message);
    expect_found(free_under_request<IBV_WR_ATOMIC_FETCH_AND_ADD, true>, message);
}

TEST_F(StrictHeap, ReportsAMessageThatArrivesInAFreedBlockWithThePostAndTheFree) {
    if (rerun_with({"--strict"})) return;
    for (const auto program : {free_under_receive<256>, free_under_receive<64 << 20>}) {
        EXPECT_THAT(
            expect_finding(program, "freed-memory", "receive with wr_id 9, whose buffer was freed"),
            AllOf(HasStack("posted", "free_under_receive"), HasStack("freed", "free_block")));
    }
}

TEST_F(StrictHeap, SeesReallocAndDeleteToo) {
    if (rerun_with({"--strict"})) return;
    expect_finding(reallocate_under_receive, "freed-memory", "wr_id 9, whose buffer was freed");
    expect_finding(delete_under_shared_receive, "freed-memory", "wr_id 9, whose buffer was freed");
}

TEST_F(StrictHeap, AllowsFreeingReceiveBuffersThatNoMessageUses) {
    if (rerun_with({"--strict"})) return;
    expect_clean([] {
        const Scene scene;
        HeapBlock block(scene.device);
        scene.b.receive({block.head()});
        block.free_block();
        scene.b.enter(IBV_QPS_ERR);
        EXPECT_THAT(scene.b.next(), Completed(IBV_WC_WR_FLUSH_ERR));
    });
}

TEST_F(StrictQuarantine, ReportsPostingAFreedBlock) {
    if (rerun_with({"--strict"})) return;
    expect_found(free_before_post, "wr_id 7 is posted with the 64 bytes at");
}

TEST_F(StrictQuarantine, ReportsAPeersAccessToAFreedBlock) {
    if (rerun_with({"--strict"})) return;
    expect_found(free_under_peer<IBV_WR_RDMA_WRITE>, "a peer's write uses the 8 bytes");
    expect_found(free_under_peer<IBV_WR_RDMA_READ>, "a peer's read uses the 8 bytes");
    expect_found(free_under_peer<IBV_WR_ATOMIC_CMP_AND_SWP>, "a peer's atomic uses the 8 bytes");
}

/// As a registration cache does, this keeps a region over blocks that come and go.
void use_cached_regions(bool bug) {
    mallopt(M_TRIM_THRESHOLD, 1 << 30);  // a real cache would see the heap shrink
    constexpr std::size_t size = 100 << 10;
    const Scene scene;
    std::map<void*, Handle<ibv_mr>> cache;
    int hits = 0;
    for (int round = 0; hits < 3; ++round) {
        must(round < 1000 ? 0 : ENOMEM, "getting a block again");
        void* block = std::malloc(size);
        Handle<ibv_mr>& mr = cache[block];
        hits += mr ? 1 : 0;
        if (!mr) mr = own(ibv_reg_mr(scene.device.pd.get(), block, size, full_access));
        const ibv_sge head{reinterpret_cast<std::uintptr_t>(block), 64, mr->lkey};
        scene.a.perform({IBV_WR_RDMA_WRITE, {scene.out.all()}, {head.addr, mr->rkey}});
        scene.a.post({IBV_WR_RDMA_WRITE, {head}, scene.in.remote(), 7});
        const bool is_hasty = bug && hits == 3;
        if (!is_hasty) succeed(scene.a);
        std::free(block);
        if (is_hasty) succeed(scene.a);
    }
}

TEST_F(StrictQuarantine, AllowsARegionToOutliveABlockThatMallocHandsOutAgain) {
    if (rerun_with({"--strict"})) return;
    expect_finding(use_cached_regions, "freed-memory", "wr_id 7 were freed before");
}

TEST_F(StrictQuarantine, LeavesADoubleFreeToTheAllocator) {
    if (rerun_with({"--strict"})) return;
    const Outcome outcome = outcome_of([] {
        const Device device;
        HeapBlock block(device);
        block.free_block();
        block.start = block.mr->addr;
        block.free_block();
    });
    EXPECT_THAT(outcome.output, HasSubstr("double free"));
}

/// Frees a block, lets `unregister` end its registration, and frees it again.
std::string output_of_double_free(void (*unregister)(const Device&, HeapBlock&)) {
    return outcome_of([&] {
               const Device device;
               HeapBlock block(device, 1000);  // softhca itself has no use for a block of this size
               void* const start = block.mr->addr;
               block.free_block();
               unregister(device, block);
               block.start = start;
               block.free_block();
           })
        .output;
}

TEST_F(StrictQuarantine, GivesABlockBackWithItsLastRegistration) {
    if (rerun_with({"--strict"})) return;
    EXPECT_THAT(output_of_double_free([](const Device&, HeapBlock& block) { block.mr.reset(); }),
                HasSubstr("double free"));
    EXPECT_THAT(output_of_double_free([](const Device& device, HeapBlock& block) {
                    static std::array<std::uint8_t, 64> other;
                    must(ibv_rereg_mr(block.mr.get(), IBV_REREG_MR_CHANGE_TRANSLATION,
                                      device.pd.get(), other.data(), other.size(), 0),
                         "ibv_rereg_mr");
                }),
                HasSubstr("double free"));
}

void free_under_second_region(bool bug) {
    const Scene scene;
    HeapBlock block(scene.device);
    Handle<ibv_mr> other = own(ibv_reg_mr(scene.device.pd.get(), block.start, 64, full_access));
    if (bug) block.free_block();
    other.reset();
    scene.a.perform({IBV_WR_RDMA_WRITE, {block.head()}, scene.in.remote(), 7});
}

TEST_F(StrictQuarantine, KeepsABlockThatAnotherRegionCovers) {
    if (rerun_with({"--strict"})) return;
    expect_found(free_under_second_region, "wr_id 7 is posted with the 64 bytes at");
}

TEST_F(StrictQuarantine, LetsTheAllocatorFindADamagedBlockAtExit) {
    if (rerun_with({"--strict"})) return;
    const Outcome outcome = outcome_of([] {
        const Device device;
        HeapBlock block(device, 5000);
        // This overruns the block into the size of the next.
        auto* const end = static_cast<char*>(block.mr->addr) + malloc_usable_size(block.start);
        std::memset(end, 0, sizeof(std::size_t));
        block.free_block();
        std::exit(0);
    });
    EXPECT_THAT(outcome.output, HasSubstr("double free or corruption"));
}

TEST_F(StrictQuarantine, PoisonsABlock) {
    if (rerun_with({"--strict"})) return;
    expect_clean([] {
        const Device device;
        HeapBlock block(device, 5000);
        block.free_block();
        EXPECT_THAT(std::span(static_cast<const std::uint8_t*>(block.mr->addr), 5000),
                    ::testing::Each(0xdb));
    });
}

TEST_F(StrictQuarantine, KeepsNoBlockThatGlibcWouldUnmap) {
    if (rerun_with({"--strict"})) return;
    expect_clean([] {
        const Device device;
        constexpr std::size_t size = 100 << 10;
        mallopt(M_MMAP_THRESHOLD, size);
        std::list<HeapBlock> blocks;
        // glibc maps a block only once its heap has no room.
        for (const std::size_t mapped = mallinfo2().hblks; mallinfo2().hblks == mapped;)
            blocks.emplace_back(device, size);
        const std::size_t mapped = mallinfo2().hblks;
        blocks.back().free_block();
        EXPECT_EQ(mallinfo2().hblks, mapped - 1);
    });
}

TEST_F(StrictQuarantine, PoisonInARetransmissionDoesNotReachThePeer) {
    if (rerun_with({"--strict", "--fault", "drop,opcode=ack,nth=1"})) return;
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
        expect_clean([&] {
            const Scene scene({.timeout = 15});
            HeapBlock block(scene.device);
            scene.a.receive({});
            scene.b.receive({scene.in.all()});
            scene.a.post({opcode, {block.head()}, scene.in.remote(), 7});
            succeed(scene.b);
            scene.b.post({});
            succeed(scene.a);  // the answer, since the acknowledgement is lost
            block.free_block();
            succeed(scene.a);
            EXPECT_THAT(scene.in.bytes, ::testing::Each(0));
        });
    }
}

TEST_F(StrictQuarantine, CanBeSwitchedOff) {
    if (rerun_with({"--strict=no-freed-memory"})) return;
    expect_clean([] { free_before_post(true); });
}

TEST_F(StrictQuarantine, NoOtherCheckReportsTheStoresOfFree) {
    if (rerun_with({"--strict=no-freed-memory"})) return;
    // The adapter damages the freed block, so these programs end before they would allocate it.
    const auto expect_clean_with = [](ibv_wr_opcode opcode, bool is_receive) {
        expect_clean([&] {
            const Scene scene;
            HeapBlock block(scene.device, 1000);
            scene.b.receive({is_receive ? block.head() : scene.in.all()});
            scene.hold();
            scene.a.post(
                {opcode, {is_receive ? scene.out.all() : block.head()}, scene.in.remote()});
            block.free_block();
            scene.release();
            succeed(scene.a);
            if (is_receive) succeed(scene.b);
            _exit(0);
        });
    };
    expect_clean_with(IBV_WR_SEND, true);
    expect_clean_with(IBV_WR_SEND, false);
    expect_clean_with(IBV_WR_RDMA_READ, false);
}

}  // namespace
}  // namespace softhca::tests::strict_programs
