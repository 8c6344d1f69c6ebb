#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "device/link/udp/sockets.hpp"

namespace softhca::device {

/// Sockets that share port 4791 of one address (SO_REUSEPORT), among which the kernel steers frames
/// by their QP number. The first socket gets all that is steered to no other.
///
/// The kernel knows a socket by its index, which changes when another one is closed. So all are
/// opened at once, and other processes get only copies.
class SocketGroup {
public:
    static constexpr std::size_t size = 1 + 64;

    /// Sends the frames for a block of QP numbers to the socket of that index.
    struct Rule {
        std::uint32_t block;
        std::size_t socket;
    };

    /// A datagram begins with its BTH, whose bytes 5 to 7 are the QP number.
    static constexpr std::uint32_t block_offset = 5;
    static std::uint32_t block_of(transport::Bytes datagram) {
        return datagram[block_offset] << 8 | datagram[block_offset + 1];
    }

    /// Throws os::Error if anybody else has the port, even with SO_REUSEPORT.
    explicit SocketGroup(const LocalAddress& local);

    const LocalAddress& local() const { return local_; }
    /// Empty if the process had no descriptor to spare for it.
    const os::Descriptor& operator[](std::size_t index) const { return sockets_[index]; }

    /// Replaces all rules. Those that do not fit the kernel's filter are left out.
    void steer(std::span<const Rule> rules) const;
    /// Drops the frames that wait in a socket.
    void discard_input(std::size_t index) const;

private:
    LocalAddress local_;
    std::array<os::Descriptor, size> sockets_;
};

}  // namespace softhca::device
