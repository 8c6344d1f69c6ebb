#pragma once

#include <netinet/in.h>

#include <cstdint>

#include "device/link/udp/local_address.hpp"
#include "os/descriptor.hpp"

// The three kinds of socket behind a UDP port. All are non-blocking and close on exec.
namespace softhca::device {

union SocketAddress {
    SocketAddress() : v6{} {}
    explicit SocketAddress(const sockaddr& address);
    /// The interface matters only to an IPv6 address of link scope.
    SocketAddress(const transport::IpAddress& ip, std::uint16_t port, unsigned interface);

    transport::IpAddress ip() const;
    std::uint16_t port() const { return ntohs(is_v4() ? v4.sin_port : v6.sin6_port); }
    socklen_t size() const { return is_v4() ? sizeof v4 : sizeof v6; }
    bool is_v4() const { return any.sa_family == AF_INET; }

    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
};

/// Receives on port 4791, and can send from it. Waits a little for the port and the address to
/// become usable, then throws os::Error.
os::Descriptor open_roce_socket(const LocalAddress& local);

/// Only sends. Empty if the port is taken, or the process can have no more sockets.
os::Descriptor open_source_socket(const LocalAddress& local, std::uint16_t port) noexcept;

/// The largest datagram for `destination`, as far as the kernel has learnt it from routers.
std::optional<std::size_t> mtu_towards(const LocalAddress& local,
                                       const transport::IpAddress& destination) noexcept;

/// Receives what reaches the interface for port 4791 of a multicast group. Throws os::Error.
os::Descriptor open_group_socket(const LocalAddress& local, const transport::IpAddress& group);
/// Closing the socket does the same, but only once no forked child has it either.
void end_membership(int socket, const LocalAddress& local, const transport::IpAddress& group);

}  // namespace softhca::device
