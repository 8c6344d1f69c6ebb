#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "transport/wire/frame.hpp"

namespace softhca::transport::mad {

inline constexpr std::size_t mad_size = 256;
using MadBytes = std::array<std::uint8_t, mad_size>;

/// The subnet management interface, which only InfiniBand has.
inline constexpr std::uint32_t smi_qp = 0;
/// The general services interface, where every port takes its other management datagrams.
inline constexpr std::uint32_t gsi_qp = 1;
inline constexpr std::uint32_t gsi_qkey = 0x80010000;

/// A MAD on its way between two ports.
struct Datagram {
    NetworkHeader header;
    std::uint32_t source_qp = gsi_qp;
    std::uint32_t destination_qp = gsi_qp;
    std::uint16_t pkey = default_pkey;
    MadBytes mad{};
};

/// Builds the whole frame, from the network header to the ICRC. No receiver checks a UD packet's
/// PSN.
std::vector<std::uint8_t> wrap(const Datagram& datagram, Psn psn = {});

/// Empty unless the frame is a UD send of one MAD, to QP 0 or with its Q_Key to QP 1.
std::optional<Datagram> unwrap(const Frame& frame);

}  // namespace softhca::transport::mad
