#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <optional>

#include "os/descriptor.hpp"
#include "transport/wire/ip_address.hpp"

// The local interface and the three kinds of socket that a UDP port uses. All sockets are
// non-blocking, and close on exec.
namespace softhca::device {

/// An address of this machine, and the index of the interface that has it.
struct LocalAddress {
    transport::IpAddress ip;
    unsigned interface = 0;
};

/// Throws os::Error if no interface has the address.
LocalAddress find_local_address(const transport::IpAddress& address);

struct InterfaceState {
    bool is_up = false;  ///< and has a carrier
    std::size_t mtu = 0;
};

/// Asks through any socket of the interface's network namespace. Empty if the interface has gone.
std::optional<InterfaceState> interface_state(const LocalAddress& local, int socket);

union SocketAddress {
    SocketAddress() : v6{} {}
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

enum class PortUse { sole, shared };

/// Receives on port 4791, and can send from it. Throws os::Error if the port or the address does
/// not become usable within a few seconds.
os::Descriptor open_roce_socket(const LocalAddress& local, PortUse use = PortUse::sole);
/// Lets sockets that are opened with PortUse::shared bind to the same port.
bool allow_port_sharing(int socket);
/// How many messages the kernel has dropped at the socket.
std::uint32_t drops_at(int socket);

/// Only sends. Empty if the port is taken, if the process can have no more sockets, or if it is not
/// in the network namespace of `roce_socket`.
os::Descriptor open_source_socket(const LocalAddress& local, std::uint16_t port,
                                  int roce_socket) noexcept;

/// The path MTU towards `destination`, as far as the kernel has discovered it.
std::optional<std::size_t> mtu_towards(const LocalAddress& local,
                                       const transport::IpAddress& destination) noexcept;

/// Receives what reaches the interface for port 4791 of a multicast group. Throws os::Error.
os::Descriptor open_group_socket(const LocalAddress& local, const transport::IpAddress& group);
/// `change` is MCAST_JOIN_GROUP or MCAST_LEAVE_GROUP.
bool change_membership(int socket, int change, const LocalAddress& local,
                       const transport::IpAddress& group);

}  // namespace softhca::device
