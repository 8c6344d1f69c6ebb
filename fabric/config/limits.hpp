#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "os/error.hpp"
#include "transport/attributes.hpp"
#include "transport/work.hpp"

/// What the adapter advertises and enforces. Numbers of objects are for each context.
namespace softhca::fabric::limits {

inline constexpr std::uint32_t queue_pairs = 1U << 17;
inline constexpr std::uint32_t queue_depth = 32768;
inline constexpr std::uint32_t scatter_entries = transport::max_scatter_entries;
inline constexpr std::uint32_t inline_bytes = 1024;
inline constexpr std::uint32_t completion_vectors = 16;
inline constexpr std::uint32_t device_memory = 4U << 20;
inline constexpr std::uint32_t protection_domains = 1U << 20;

// The most PSNs in flight. A full ring makes the sender wait, so its window can be large. A network
// drops what overflows its queues, so a port's window is small.
inline constexpr std::uint32_t window_on_rings = 2048;
inline constexpr std::uint32_t window_on_ports = 256;

/// Throws EINVAL unless `value` lies in [least, most].
template <typename Error = os::Error>
void require(std::string_view name, std::int64_t value, std::int64_t least, std::int64_t most) {
    if (value >= least && value <= most) return;
    throw Error(EINVAL, name, " is ", value, ", but must be from ", least, " to ", most);
}

}  // namespace softhca::fabric::limits

namespace softhca::fabric {

/// The limits that a fault can lower, under their names in ibv_device_attr.
enum class Limit : std::uint8_t {
    max_qp,
    max_qp_wr,
    max_sge,
    max_inline_data,
    max_qp_rd_atom,
    max_qp_init_rd_atom,
    max_cq,
    max_cqe,
    max_mr,
    max_mr_size,
    max_mw,
    max_pd,
    max_srq,
    max_srq_wr,
    max_ah,
};

struct LimitInfo {
    std::string_view name;
    std::uint64_t most;
};

/// In the order of Limit.
inline constexpr std::array<LimitInfo, 15> lowerable_limits{{
    {"max_qp", limits::queue_pairs},
    {"max_qp_wr", limits::queue_depth},
    {"max_sge", limits::scatter_entries},
    {"max_inline_data", limits::inline_bytes},
    {"max_qp_rd_atom", transport::max_rd_atomic_limit},
    // perftest asks for as many as its peer takes, and Soft-RoCE takes this many.
    {"max_qp_init_rd_atom", 128},
    {"max_cq", 1U << 17},
    {"max_cqe", 1U << 22},
    {"max_mr", 1U << 20},
    {"max_mr_size", ~std::uint64_t{0}},
    {"max_mw", 1U << 20},
    {"max_pd", limits::protection_domains},
    {"max_srq", 1U << 17},
    {"max_srq_wr", limits::queue_depth},
    {"max_ah", 1U << 20},
}};

using Limits = std::array<std::uint64_t, lowerable_limits.size()>;

inline constexpr Limits full_limits = [] {
    Limits all{};
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = lowerable_limits[i].most;
    return all;
}();

}  // namespace softhca::fabric
