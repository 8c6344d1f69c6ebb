#pragma once

#include <cstdint>
#include <string_view>

#include "os/error.hpp"
#include "transport/attributes.hpp"
#include "transport/work.hpp"

/// What the adapter advertises and enforces. Numbers of objects are for each context.
namespace softhca::device::limits {

inline constexpr std::uint32_t queue_pairs = 1U << 17;
inline constexpr std::uint32_t queue_depth = 32768;
inline constexpr std::uint32_t scatter_entries = transport::max_scatter_entries;
inline constexpr std::uint32_t inline_bytes = 1024;
inline constexpr std::uint32_t rd_atomic = transport::max_rd_atomic_limit;
/// As a requester. perftest asks for as many as its peer takes, and Soft-RoCE takes this many.
inline constexpr std::uint32_t initiated_rd_atomic = 128;
inline constexpr std::uint32_t completion_queues = 1U << 17;
inline constexpr std::uint32_t completion_entries = 1U << 22;
inline constexpr std::uint32_t completion_vectors = 16;
inline constexpr std::uint32_t memory_regions = 1U << 20;
inline constexpr std::uint32_t memory_windows = 1U << 20;
inline constexpr std::uint32_t shared_receive_queues = 1U << 17;
inline constexpr std::uint32_t device_memory = 4U << 20;
inline constexpr std::uint32_t address_handles = 1U << 20;
inline constexpr std::uint32_t protection_domains = 1U << 20;

/// Throws EINVAL unless `value` lies in [least, most].
template <typename Error = os::Error>
void require(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
    if (value >= least && value <= most) return;
    throw Error(EINVAL, name, " is ", value, ", but must be from ", least, " to ", most);
}

}  // namespace softhca::device::limits
