#include "dpdk/eal/close_on_fork.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <string>

#include "os/descriptor.hpp"
#include "os/text.hpp"

namespace softhca::dpdk {
namespace {

/// The file that each descriptor was, or 0. A lock would have no place in the order in which a fork
/// takes the others. The size is the default of fs.nr_open, and only pages in use cost memory.
std::array<std::uint64_t, 1 << 20> marked_files;
constinit std::atomic<int> end_of_marked = 0;

std::atomic_ref<std::uint64_t> mark_of(int descriptor) {
    return std::atomic_ref<std::uint64_t>(marked_files[descriptor]);
}

bool can_be_marked(int descriptor) {
    return static_cast<std::size_t>(descriptor) < marked_files.size();
}

std::uint64_t file_behind(int descriptor) {
    struct stat file {};
    return fstat(descriptor, &file) == 0 ? std::uint64_t{file.st_dev} << 32 ^ file.st_ino : 0;
}

void close_marked_files() {
    for (int descriptor = 0; descriptor < end_of_marked; ++descriptor) {
        const std::uint64_t file = mark_of(descriptor).exchange(0);
        if (file != 0 && file == file_behind(descriptor)) os::discard(descriptor);
    }
}

}  // namespace

int close_on_fork(int descriptor) {
    if (!can_be_marked(descriptor)) return descriptor;
    [[maybe_unused]] static const int installed =
        pthread_atfork(nullptr, nullptr, close_marked_files);
    mark_of(descriptor) = file_behind(descriptor);
    int end = end_of_marked;
    while (end <= descriptor && !end_of_marked.compare_exchange_weak(end, descriptor + 1)) continue;
    return descriptor;
}

void cancel_close_on_fork(int descriptor) {
    if (can_be_marked(descriptor)) mark_of(descriptor) = 0;
}

/// The drivers and libxdp do not tell where they have mapped the rings, but the kernel does.
void unmap_on_fork(int socket) {
    struct stat file {};
    if (fstat(socket, &file) < 0) return;
    const std::string name = os::text(" socket:[", file.st_ino, "]");
    std::ifstream mappings("/proc/thread-self/maps");
    for (std::string line; std::getline(mappings, line);) {
        char* begin = nullptr;
        char* end = nullptr;
        if (line.ends_with(name) &&
            std::sscanf(line.c_str(), "%p-%p", reinterpret_cast<void**>(&begin),
                        reinterpret_cast<void**>(&end)) == 2)
            madvise(begin, end - begin, MADV_DONTFORK);
    }
}

}  // namespace softhca::dpdk
