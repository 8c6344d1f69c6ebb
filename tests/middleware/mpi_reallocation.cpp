// Messages in buffers that are freed and allocated again, with every byte checked. A registration
// cache that misses a release goes on using the old pages, and so sends or receives the wrong data.
#include <malloc.h>
#include <mpi.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <set>
#include <span>

#include "mpi_support.hpp"

namespace {

constexpr int rounds = 3;
/// From eager sends to rendezvous, and from glibc's heap to its own mappings.
constexpr std::array<std::size_t, 4> sizes{1000, 40'000, 300'000, 2'000'000};
constexpr int mmap_threshold = 128 * 1024;

/// How a buffer's pages are given back.
enum class Release { free, realloc, munmap, madvise };

class Buffer {
public:
    Buffer(std::size_t size, Release release) : size_(size), release_(release) { allocate(); }
    Buffer(const Buffer&) = delete;
    ~Buffer() { deallocate(); }

    std::span<std::uint8_t> bytes() const { return {static_cast<std::uint8_t*>(start_), size_}; }

    /// Gives the pages back and gets others, most often at the same address.
    void renew() {
        if (release_ == Release::madvise) {
            require(madvise(start_, size_, MADV_DONTNEED) == 0, "madvise failed");
        } else if (release_ == Release::realloc) {
            resize(1);
            resize(size_);
        } else {
            deallocate();
            allocate();
        }
    }

private:
    bool is_mapping() const { return release_ == Release::munmap || release_ == Release::madvise; }

    void allocate() {
        start_ = is_mapping() ? mmap(nullptr, size_, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                              : std::malloc(size_);
        require(start_ != nullptr && start_ != MAP_FAILED, "out of memory");
    }

    void resize(std::size_t size) {
        start_ = std::realloc(start_, size);
        require(start_ != nullptr, "out of memory");
    }

    void deallocate() {
        is_mapping() ? static_cast<void>(munmap(start_, size_)) : std::free(start_);
    }

    std::size_t size_;
    Release release_;
    void* start_ = nullptr;
};

/// Never 0, and different in each byte from the same sender's previous message.
std::uint8_t byte_of(int sender, int message, std::size_t index) {
    return 1 + (index + index / 251 + message * 7 + sender * 61) % 255;
}

/// Sends to the next rank, and receives from the previous one, which it returns.
int pass_on(std::span<std::uint8_t> out, std::span<std::uint8_t> in) {
    const int next = (rank + 1) % ranks;
    const int previous = (rank + ranks - 1) % ranks;
    const int size = static_cast<int>(out.size());
    MPI_Sendrecv(out.data(), size, MPI_BYTE, next, 0, in.data(), size, MPI_BYTE, previous, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return previous;
}

/// Nothing but the registration faults these pages in.
void exchange_untouched_pages() {
    const Buffer out(sizes.back(), Release::munmap);
    const Buffer in(sizes.back(), Release::munmap);
    std::ranges::fill(in.bytes(), 1);
    pass_on(out.bytes(), in.bytes());
    for (const std::uint8_t byte : in.bytes()) require(byte == 0, "a byte is not zero");
}

void exchange(std::span<std::uint8_t> out, std::span<std::uint8_t> in, int message) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = byte_of(rank, message, i);
    const int previous = pass_on(out, in);
    for (std::size_t i = 0; i < in.size(); ++i) {
        require(in[i] == byte_of(previous, message, i), "a byte is wrong");
    }
}

}  // namespace

int main(int count, char** arguments) {
    // Setting it stops glibc from raising it, after which large blocks would stay in the heap.
    mallopt(M_MMAP_THRESHOLD, mmap_threshold);
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    exchange_untouched_pages();
    int messages = 1;
    int reused = 0;
    for (const Release release :
         {Release::free, Release::realloc, Release::munmap, Release::madvise}) {
        for (const std::size_t size : sizes) {
            Buffer out(size, release);
            Buffer in(size, release);
            std::set<const void*> addresses;
            for (int round = 0; round < rounds; ++round) {
                reused += addresses.insert(in.bytes().data()).second ? 0 : 1;
                // The second finds the buffers in the cache.
                exchange(out.bytes(), in.bytes(), messages++);
                exchange(out.bytes(), in.bytes(), messages++);
                out.renew();
                in.renew();
            }
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        std::printf("data right in %d messages on each of %d ranks; %d addresses used again\n",
                    messages, ranks, reused);
    }
    return MPI_Finalize();
}
