#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "device/context/context.hpp"
#include "device/context/use_count.hpp"

namespace softhca::device {

/// Memory that on hardware lies in the adapter, where the program reaches it only by copying. Ours
/// is ordinary memory under the same rules: little of it, and copied in whole 32-bit words.
class DeviceMemory : public Usable {
public:
    DeviceMemory(Context& context, std::size_t size, std::uint32_t log_alignment);
    DeviceMemory(const DeviceMemory&) = delete;
    ~DeviceMemory() { context_.device_memory_used() -= bytes_.size(); }

    /// Throws unless it lies inside.
    std::span<const std::uint8_t> part(std::uint64_t offset, std::size_t size) const;
    void copy_in(std::uint64_t offset, std::span<const std::uint8_t> from);
    void copy_out(std::uint64_t offset, std::span<std::uint8_t> to) const;

private:
    void check_copy(std::uint64_t offset, std::size_t size) const;

    Context& context_;
    std::vector<std::uint8_t> bytes_;
};

}  // namespace softhca::device
