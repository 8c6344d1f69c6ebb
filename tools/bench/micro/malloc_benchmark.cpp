// Measures what the shim adds to malloc and free of small blocks, in a process with 1,000 regions.
// It alternates between libc's free, which a program calls without softhca, and the shim's. Run it
// as `softhca run -- softhca-malloc-bench`.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <vector>

#include "tools/common/statistics.hpp"
#include "tools/common/verbs.hpp"

namespace softhca::bench {
namespace {

using namespace common;

using Free = void (*)(void*);

constexpr std::size_t region_count = 1000;
constexpr std::size_t region_size = 4096;
constexpr std::size_t pairs_a_turn = 200'000;
constexpr int turns = 101;

std::size_t block_size(std::size_t index) {
    return 16 + index * 40 % 496;
}

double cpu_nanoseconds() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

/// Frees each block in turn, and allocates it again. Returns the time for one such pair.
[[gnu::noinline]] double time_pairs(std::vector<void*>& blocks, Free release) {
    const std::size_t rounds = pairs_a_turn / blocks.size();
    const double start = cpu_nanoseconds();
    for (std::size_t round = 0; round < rounds; ++round) {
        for (std::size_t i = 0; i < blocks.size(); ++i) {
            release(blocks[i]);
            blocks[i] = std::malloc(block_size(i));
        }
    }
    return (cpu_nanoseconds() - start) / static_cast<double>(rounds * blocks.size());
}

void compare(const char* name, std::vector<void*>& blocks) {
    const auto libc_free = reinterpret_cast<Free>(dlsym(dlopen("libc.so.6", RTLD_NOW), "free"));
    std::vector<double> with(turns), without(turns), ratios(turns);
    for (int turn = 0; turn < turns; ++turn) {
        without[turn] = time_pairs(blocks, libc_free);
        with[turn] = time_pairs(blocks, std::free);
        ratios[turn] = without[turn] / with[turn];
    }
    std::printf("%-36s %5.2f ns without softhca, %5.2f ns with it: %.2f of the speed\n", name,
                median(without), median(with), median(ratios));
}

std::vector<void*> allocate_blocks(std::size_t count) {
    std::vector<void*> blocks(count);
    for (std::size_t i = 0; i < count; ++i) blocks[i] = std::malloc(block_size(i));
    return blocks;
}

void measure() {
    const Owned<ibv_context> context = open_first_device();
    const Owned<ibv_pd> pd = allocate_pd(context.get());
    std::vector<std::vector<char>> buffers;
    std::vector<void*> between;
    buffers.reserve(region_count);
    between.reserve(region_count);
    for (std::size_t i = 0; i < region_count; ++i) {
        buffers.emplace_back(region_size);
        between.push_back(std::malloc(block_size(i)));
    }
    std::vector<Owned<ibv_mr>> regions;
    regions.reserve(region_count);
    for (auto& buffer : buffers)
        regions.push_back(register_memory(pd.get(), buffer.data(), buffer.size()));

    std::vector<void*> many = allocate_blocks(100'000), few = allocate_blocks(64);
    std::printf("A free and a malloc of 16 to 512 bytes, beside %zu regions; median of %d turns\n",
                region_count, turns);
    compare("64 blocks", few);
    compare("100,000 blocks", many);
    compare("1,000 blocks, each between regions", between);

    // Once registered memory has been freed, free() must check whether glibc has shrunk its heap.
    buffers.pop_back();
    compare("64 blocks, after freeing a region's", few);
}

}  // namespace
}  // namespace softhca::bench

int main() try { softhca::bench::measure(); } catch (const std::exception& error) {
    std::fprintf(stderr, "softhca-malloc-bench: %s\n", error.what());
    return 1;
}
