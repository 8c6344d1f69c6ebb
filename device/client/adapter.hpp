#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "transport/wire/ip_address.hpp"

namespace softhca::device {

enum class LinkKind : std::uint8_t { shm, dpdk };

/// Text inside a message of fixed size.
template <std::size_t Capacity>
struct FixedText {
    std::array<char, Capacity> characters{};

    /// Cuts off what does not fit.
    static FixedText of(std::string_view text) {
        FixedText fixed;
        text.copy(fixed.characters.data(), Capacity);
        return fixed;
    }

    std::string_view view() const {
        const std::string_view all(characters.data(), Capacity);
        return all.substr(0, all.find('\0'));
    }
};

inline constexpr std::size_t gid_table_size = 16;

/// One device of a fabric, as the daemon describes it.
struct Adapter {
    /// Follows from the address, or for a default adapter from the network namespace, so it is the
    /// same under every daemon. It identifies the adapter.
    std::uint64_t guid = 0;
    /// 0 is link-local, 1 to 3 are the first IPv4 address, and unused ones are zero.
    std::array<transport::IpAddress, gid_table_size> gids{};
    std::uint32_t mtu = 4096;
    LinkKind link = LinkKind::shm;
    std::uint8_t prefix_length = 0;  ///< the LEN of --address IP/LEN, or 0
    std::uint16_t reserved = 0;
    FixedText<256> link_device;
    FixedText<512> eal_arguments;
};

}  // namespace softhca::device
