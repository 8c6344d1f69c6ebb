#pragma once

#include <cstddef>
#include <cstdint>

#include "device/context.hpp"

namespace softhca::device {

/// What a key gives access to.
struct Grant {
    const ProtectionDomain* domain = nullptr;
    std::uint64_t iova = 0;  ///< the address by which requests name the first byte
    std::uint64_t length = 0;
    std::uintptr_t start = 0;  ///< where that byte is
    unsigned access = 0;       ///< ibv_access_flags

    bool covers(std::uint64_t address, std::uint64_t size) const {
        return address >= iova && size <= length && address - iova <= length - size;
    }
};

/// Registered memory. Nothing is pinned. Once it is destroyed, no thread touches the memory.
class MemoryRegion {
public:
    MemoryRegion(ProtectionDomain& domain, void* start, std::size_t length, std::uint64_t iova,
                 unsigned access);
    MemoryRegion(const MemoryRegion&) = delete;
    ~MemoryRegion();

    std::uint32_t local_key() const { return local_key_; }
    std::uint32_t remote_key() const { return remote_key_; }

private:
    Use<ProtectionDomain> domain_;
    Grant grant_;
    std::uint32_t local_key_ = 0;
    std::uint32_t remote_key_ = 0;
};

}  // namespace softhca::device
