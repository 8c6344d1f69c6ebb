#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "device/memory/device_memory.hpp"
#include "device/memory/domains.hpp"

namespace softhca::device {

class Pin;

/// What a key gives access to.
struct Grant {
    enum class Backing : std::uint8_t {
        pinned,
        on_demand,  ///< any page may be unmapped at any time
        nothing,    ///< reads as zeros, and swallows writes
    };

    const ProtectionDomain* protection = nullptr;
    std::uint64_t iova = 0;  ///< the address by which requests name the first byte
    std::uint64_t length = 0;
    std::uintptr_t start = 0;  ///< where that byte was when it was registered
    unsigned access = 0;       ///< ibv_access_flags
    Backing backing = Backing::pinned;
    Pin* pin = nullptr;  ///< if the backing is that

    bool allows(unsigned flags) const { return (access & flags) == flags; }
    bool covers(std::uint64_t address, std::uint64_t size) const {
        return address >= iova && size <= length && address - iova <= length - size;
    }
    std::uintptr_t place_of(std::uint64_t address) const { return start + (address - iova); }
    /// Atomics are aligned by the addresses that requests use, and the processor needs it too.
    bool keeps_alignment() const {
        return !allows(IBV_ACCESS_REMOTE_ATOMIC) || (iova - start) % 8 == 0;
    }
};

inline constexpr unsigned remote_changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

/// Registered memory. Once it is destroyed, no thread touches the memory.
class MemoryRegion : public Grant, public Usable {
public:
    struct Extent {
        std::uintptr_t start = 0;
        std::uint64_t length = 0;
        std::uint64_t iova = 0;
    };

    MemoryRegion(ProtectionDomain& domain, const Extent& extent, unsigned flags);
    MemoryRegion(ProtectionDomain& domain, DeviceMemory& memory, std::uint64_t offset,
                 std::uint64_t size, unsigned flags);
    /// A null region.
    explicit MemoryRegion(ProtectionDomain& domain);
    MemoryRegion(const MemoryRegion&) = delete;
    ~MemoryRegion();

    std::uint32_t local_key() const { return local_key_; }
    std::uint32_t remote_key() const { return remote_key_; }
    ProtectionDomain& domain() const { return *domain_; }
    Extent extent() const { return {start, length, iova}; }

    /// Null unless it is pinned.
    const std::shared_ptr<Pin>& pinned_pages() const { return pin_; }

    /// Ends its keys, unless a window is bound to it (EBUSY). Only destruction may follow.
    void revoke();
    /// Registers it anew under the same keys. Without an extent it keeps its pages, unless they
    /// must become writable. Changes nothing if it throws.
    void change(ProtectionDomain& domain, const std::optional<Extent>& new_extent, unsigned flags);

private:
    MemoryRegion(ProtectionDomain& domain, const Grant& grant);
    void erase_keys();
    Holdings holdings() const;

    Use<ProtectionDomain> domain_;
    Use<DeviceMemory> device_memory_;
    std::shared_ptr<Pin> pin_;
    std::uint32_t local_key_ = 0;
    std::uint32_t remote_key_ = 0;
    Holding holding_{domain_->context(), holdings()};
};

/// ibv_advise_mr: checks that the ranges lie in on-demand regions, and faults them in if advised.
void advise(const ProtectionDomain& domain, ibv_advise_mr_advice advice, bool must_succeed,
            std::span<const ibv_sge> ranges);

}  // namespace softhca::device
