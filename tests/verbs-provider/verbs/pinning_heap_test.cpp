// Regions on blocks that are freed, whose pages glibc may give back much later.
#include <malloc.h>

#include <atomic>
#include <bit>
#include <thread>

#include "tests/verbs-provider/verbs/pinning.hpp"

namespace softhca::tests {
namespace {

class PinningInHeap : public Pinning {
protected:
    void SetUp() override {
        if (!has_glibc_malloc) GTEST_SKIP() << "a sanitizer has its own heap";
        mallopt(M_MMAP_THRESHOLD, 32 << 20);
        mallopt(M_TRIM_THRESHOLD, 128 << 10);
    }

    /// The two last blocks of the heap. There is room below them for what others allocate.
    static std::pair<Memory, Memory> allocate_at_top() {
        void* volatile room = std::malloc(block_size / 4);
        [[maybe_unused]] static void* volatile divider;
        divider = std::malloc(block_size / 4);
        const std::pair blocks{allocate(block_size), allocate(block_size)};
        std::free(room);
        return blocks;
    }

    static constexpr std::size_t block_size = 4 << 20;
};

TEST_F(PinningInHeap, SharesAFreedBlockThatIsHandedOutAgain) {
    const auto [block, above] = allocate_at_top();
    const auto region = pin(block.subspan(64, size));
    const auto address = reinterpret_cast<std::uintptr_t>(block.data());
    std::free(block.data());
    const Memory again = allocate(block_size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(again.data()), address);
    expect_shared(region, again.subspan(64, size));
    std::free(again.data());
    std::free(above.data());
}

TEST_F(PinningInHeap, KeepsAFreedBlockWhenTheHeapShrinksLater) {
    const auto [block, above] = allocate_at_top();
    const auto region = pin(block.subspan(block_size / 2, size));
    std::free(block.data());
    std::free(above.data());
    ASSERT_LT(sbrk(0), region->addr);
    const Memory fresh = allocate(2 * block_size);
    expect_old_pages(region, fresh);
    std::free(fresh.data());
}

TEST_F(PinningInHeap, KeepsAFreedBlockThatMallocTrimEmpties) {
    const auto [block, above] = allocate_at_top();
    const auto region = pin(block.subspan(block_size / 2, size));
    std::free(block.data());
    malloc_trim(0);
    const Memory fresh = allocate(block_size);
    expect_old_pages(region, fresh);
    std::free(fresh.data());
    std::free(above.data());
}

TEST_F(PinningInHeap, KeepsAFreedBlockOfAThreadsHeap) {
    Handle<ibv_mr> region;
    std::thread([&] {
        const Memory block = allocate_at_top().second;
        region = pin(block.subspan(block_size / 2, size));
        std::free(block.data());
    }).join();
    expect_old_pages(region);
}

TEST_F(PinningInHeap, KeepsAFreedBlockWhenAThreadsHeapShrinksOrGoesLater) {
    // The first heap of a thread has 64 MiB, and only shrinks. A second is unmapped.
    for (const std::size_t count : {4, 24}) {
        const Messages only_this_rounds;
        std::thread([&] {
            const Memory room = allocate(block_size / 4);
            std::vector<Memory> blocks(count);
            for (Memory& block : blocks) block = allocate(block_size);
            std::free(room.data());
            const auto region = pin(blocks[count - 2].subspan(block_size / 2, size));
            std::free(blocks[count - 2].data());
            blocks.erase(blocks.end() - 2);
            for (const Memory block : std::span(blocks).subspan(1)) std::free(block.data());
            // The new blocks get the same addresses, but other pages.
            for (Memory& block : std::span(blocks).subspan(1)) block = allocate(block_size);
            EXPECT_THAT(read_all(region), Each(1));
            for (const Memory block : blocks) std::free(block.data());
        }).join();
        EXPECT_THAT(only_this_rounds.lines(), ElementsAre(HasSubstr("unmapped while registered")));
    }
}

TEST_F(PinningInHeap, NoticesASmallBlockThatWasFreedBeforeWithoutARegion) {
    std::vector<void*> blocks(4096);
    for (void*& block : blocks) block = std::malloc(1000);
    const auto small = [&](int index) {
        return Memory(static_cast<std::uint8_t*>(blocks[index]), 1000);
    };
    const auto neighbours = std::array{pin(small(3999)), pin(small(4001))};
    std::free(blocks[4000]);
    blocks[4000] = std::malloc(1000);
    const auto region = pin(small(4000).subspan(64, 512));
    for (void* block : blocks) std::free(block);
    malloc_trim(0);
    expect_old_pages(region);
}

TEST_F(PinningInHeap, WritesALastWordInOnePieceToABlockThatWasFreed) {
    Memory block = allocate_at_top().first;
    const auto region = pin(block.subspan(64, 64));
    std::free(block.data());
    block = allocate(block_size);
    ASSERT_EQ(&block[64], region->addr);
    std::atomic<int> torn = 0;
    const std::jthread poller([&](const std::stop_token& stop) {
        const std::atomic_ref last(*reinterpret_cast<std::uint64_t*>(&block[120]));
        for (std::uint64_t seen = 0; !stop.stop_requested(); seen = last)
            torn += seen != std::rotl(seen, 8) ? 1 : 0;
    });
    for (int round = 0; round < 500; ++round) write_all(region, static_cast<std::uint8_t>(round));
    EXPECT_EQ(torn, 0);
}

}  // namespace
}  // namespace softhca::tests
