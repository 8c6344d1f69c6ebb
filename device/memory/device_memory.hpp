#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "device/context/context.hpp"
#include "device/context/use_count.hpp"

namespace softhca::device {

/// Device memory, as of ibv_alloc_dm(3). On hardware it lies in the adapter, and the program
/// reaches it only by copying. softhca uses ordinary memory, but limits its size and copies only
/// whole 32-bit words.
class DeviceMemory : public UseCounted {
public:
    DeviceMemory(Context& context, std::size_t size, std::uint32_t log_alignment);
    DeviceMemory(const DeviceMemory&) = delete;
    ~DeviceMemory() { context_.device_memory_used() -= bytes_.size(); }

    /// Throws EINVAL unless these bytes lie inside the memory.
    std::span<const std::uint8_t> part(std::uint64_t offset, std::size_t size) const;
    void copy_in(std::uint64_t offset, std::span<const std::uint8_t> from);
    void copy_out(std::uint64_t offset, std::span<std::uint8_t> to) const;

private:
    /// Returns `offset` if a copy of these bytes is allowed.
    std::uint64_t checked(std::uint64_t offset, std::size_t size) const;

    Context& context_;
    std::vector<std::uint8_t> bytes_;
};

}  // namespace softhca::device
