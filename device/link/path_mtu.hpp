#pragma once

#include <algorithm>
#include <bit>

#include "os/log.hpp"
#include "os/text.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {

/// The largest path MTU whose frames all fit IP datagrams of this size.
constexpr std::uint32_t path_mtu_within(std::size_t datagram_size) {
    const std::size_t room = datagram_size - std::min(datagram_size, transport::max_frame_overhead);
    return static_cast<std::uint32_t>(
        std::bit_floor(std::min<std::size_t>(room, transport::max_mtu)));
}

/// Tells the user that a frame was too long. `datagram_size` is the most that the path carries.
inline void warn_of_path_mtu(const transport::IpAddress& destination,
                             std::size_t datagram_size) noexcept try {
    const std::uint32_t fitting = path_mtu_within(datagram_size);
    os::warn(os::text("softhca: the path to ", destination, " has an MTU of ", datagram_size,
                      " bytes, so longer frames are lost; ",
                      fitting < transport::min_mtu
                          ? "that is too small for RoCE, so raise it"
                          : os::text("run both ends with --mtu ", fitting, ", or raise that MTU")));
} catch (const std::bad_alloc&) {
    os::warn("softhca: frames are too long for their path; run both ends with a smaller --mtu");
}

}  // namespace softhca::device
