#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "transport/cm/message.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::transport::cm {

/// The general services interface, where every port takes its management datagrams.
inline constexpr std::uint32_t gsi_qp = 1;
inline constexpr std::uint32_t gsi_qkey = 0x80010000;

/// A MAD on its way between two addresses of one family.
struct Datagram {
    IpAddress source;
    IpAddress destination;
    MadBytes mad{};
};

/// The whole frame, from the IP header to the ICRC. No receiver checks the PSN of a UD packet.
std::vector<std::uint8_t> wrap(const Datagram& datagram, Psn psn = {});

/// Empty unless the frame is a UD send of one MAD to QP 1, with its Q_Key.
std::optional<Datagram> unwrap(const Frame& frame);

}  // namespace softhca::transport::cm
