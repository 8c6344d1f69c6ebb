// Memory that a test maps and changes by itself.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <span>

#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {

using Memory = std::span<std::uint8_t>;

inline const std::size_t page_bytes = getpagesize();
inline constexpr int read_write = PROT_READ | PROT_WRITE;

/// For calls that return -1 and set errno.
inline void must_succeed(long result, const char* what) {
    must(result == -1 ? errno : 0, what);
}

inline Memory mapped_memory(void* start, std::size_t size) {
    must_succeed(reinterpret_cast<long>(start), "mapping memory");
    return {static_cast<std::uint8_t*>(start), size};
}

inline Memory map_private(std::size_t size, void* at = nullptr, int flags = 0) {
    return mapped_memory(mmap(at, size, read_write, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0),
                         size);
}

inline os::Descriptor memory_file(std::size_t size) {
    os::Descriptor file(memfd_create("test", MFD_CLOEXEC));
    must_succeed(ftruncate(file.get(), static_cast<off_t>(size)), "ftruncate");
    return file;
}

inline Memory map_file(const os::Descriptor& file, std::size_t size, int flags = MAP_SHARED) {
    return mapped_memory(mmap(nullptr, size, read_write, flags, file.get(), 0), size);
}

inline std::size_t resident_bytes() {
    std::size_t mapped_pages = 0;
    std::size_t resident_pages = 0;
    std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
    return resident_pages * page_bytes;
}

/// Runs `action` while the process can open nothing.
inline void without_descriptors(const std::function<void()>& action) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    const rlimit none{0, limit.rlim_max};
    must_succeed(setrlimit(RLIMIT_NOFILE, &none), "setrlimit");
    action();
    setrlimit(RLIMIT_NOFILE, &limit);
}

inline Data copy_of(Memory memory) {
    return {memory.begin(), memory.end()};
}

inline Handle<ibv_mr> register_memory(const Device& device, Memory memory,
                                      int access = full_access) {
    return own(ibv_reg_mr(device.pd.get(), memory.data(), memory.size(), access));
}

inline Remote remote_of(const Handle<ibv_mr>& region, std::size_t offset = 0) {
    return {reinterpret_cast<std::uintptr_t>(region->addr) + offset, region->rkey};
}

}  // namespace softhca::tests
