// An MPI collective with its data checked, and then the memory that softhca's rings have taken.
#include <mpi.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "mpi_support.hpp"

namespace {

constexpr int rounds = 10;
constexpr double ring_budget_mib = 512;

/// The sizes reach from inline sends to rendezvous.
void all_reduce() {
    for (int round = 0; round < rounds; ++round) {
        for (int count = 1; count <= 1'000'000; count *= 10) {
            std::vector<long> terms(count);
            std::vector<long> sums(count);
            for (long i = 0; i < count; ++i) terms[i] = (i + round) * (rank + 1);
            MPI_Allreduce(terms.data(), sums.data(), count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
            for (long i = 0; i < count; ++i) {
                require(sums[i] == (i + round) * ranks * (ranks + 1) / 2, "a sum is wrong");
            }
        }
    }
}

/// Every rank sends every other more than a ring holds, so that each ring is touched throughout.
void all_to_all() {
    constexpr int block = 8192;
    std::vector<long> out(block * ranks);
    std::vector<long> in(block * ranks);
    for (long round = 0; round < rounds; ++round) {
        const auto word = [&](int from, int to, int index) {
            return ((round * ranks + from) * ranks + to) * block + index;
        };
        for (int i = 0; i < block * ranks; ++i) out[i] = word(rank, i / block, i % block);
        MPI_Alltoall(out.data(), block, MPI_LONG, in.data(), block, MPI_LONG, MPI_COMM_WORLD);
        for (int i = 0; i < block * ranks; ++i) {
            require(in[i] == word(i / block, rank, i % block), "a block is wrong");
        }
    }
}

struct Ring {
    std::uint64_t inode = 0;
    std::uint64_t mapped = 0;
    std::uint64_t resident = 0;
};

std::vector<Ring> own_rings() {
    std::vector<Ring> rings;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
        if (line.find("memfd:softhca-ring") == std::string::npos) continue;
        std::uintptr_t from = 0;
        std::uintptr_t to = 0;
        std::uint64_t inode = 0;
        char dash = 0;
        std::string skipped;
        std::istringstream(line) >> std::hex >> from >> dash >> to >> skipped >> skipped >>
            skipped >> std::dec >> inode;
        // This counts the pages that either end has touched.
        std::vector<unsigned char> pages((to - from) / getpagesize());
        require(mincore(reinterpret_cast<void*>(from), to - from, pages.data()) == 0,
                "cannot weigh a ring");
        const std::uint64_t resident = std::ranges::count(pages, 1);
        rings.push_back({inode, to - from, resident * getpagesize()});
    }
    return rings;
}

/// On rank 0. Both ends map a ring, and it counts once.
std::map<std::uint64_t, Ring> all_rings() {
    std::vector<Ring> own = own_rings();
    require(!own.empty(), "it has no ring, so softhca did not carry its data");
    int most = static_cast<int>(own.size());
    MPI_Allreduce(MPI_IN_PLACE, &most, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    own.resize(most, own.front());

    const int bytes = most * static_cast<int>(sizeof(Ring));
    std::vector<Ring> gathered(rank == 0 ? most * ranks : 0);
    MPI_Gather(own.data(), bytes, MPI_BYTE, gathered.data(), bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
    std::map<std::uint64_t, Ring> distinct;
    for (const Ring& ring : gathered) distinct[ring.inode] = ring;
    return distinct;
}

void report(const std::map<std::uint64_t, Ring>& rings) {
    double mapped = 0;
    double resident = 0;
    for (const auto& [inode, ring] : rings) {
        mapped += static_cast<double>(ring.mapped) / (1 << 20);
        resident += static_cast<double>(ring.resident) / (1 << 20);
    }
    std::printf("data right on %d ranks; %zu rings, %.0f MiB mapped, %.0f MiB resident\n", ranks,
                rings.size(), mapped, resident);
    require(mapped < ring_budget_mib, "the rings take too much memory");
}

}  // namespace

int main(int count, char** arguments) {
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const std::string name = count == 2 ? arguments[1] : "";
    require(name == "all-reduce" || name == "all-to-all", "name all-reduce or all-to-all");
    name == "all-reduce" ? all_reduce() : all_to_all();
    const auto rings = all_rings();
    if (rank == 0) report(rings);
    return MPI_Finalize();
}
