#include "device/link/udp/sockets.hpp"

#include <linux/filter.h>
#include <netinet/udp.h>

#include <chrono>
#include <cstring>
#include <thread>

#include "os/error.hpp"
#include "os/no_cancellation.hpp"
#include "transport/wire/network_header.hpp"

namespace softhca::device {
namespace {

using namespace std::chrono_literals;

constexpr int receive_buffer_size = 4 << 20;
/// More than the kernel queues for a silent neighbour, so that one cannot block a shared socket,
/// and less than an interface's usual queue, so that frames wait here instead of being dropped.
constexpr int send_buffer_size = 256 << 10;

constexpr auto wait_for_previous_owner = 1s;
/// Duplicate address detection takes up to two seconds by default.
constexpr auto wait_for_tentative_address = 3s;

template <typename Value>
bool set_option(int socket, int level, int name, const Value& value) {
    return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

os::Descriptor new_udp_socket(const LocalAddress& local) {
    const int family = local.ip.is_v4() ? AF_INET : AF_INET6;
    return os::Descriptor(socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

bool bind_to(int socket, const SocketAddress& address) {
    return bind(socket, &address.any, address.size()) == 0;
}

/// A socket that sets DF, and is never connected, sends IPv4 identification 0.
bool prepare_to_send(int socket, const LocalAddress& local) {
    const int interface = static_cast<int>(local.interface);
    if (!set_option(socket, SOL_SOCKET, SO_SNDBUF, send_buffer_size)) return false;
    if (local.ip.is_v4()) {
        return set_option(socket, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO) &&
               set_option(socket, SOL_IP, IP_MULTICAST_IF, ip_mreqn{.imr_ifindex = interface});
    }
    return set_option(socket, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO) &&
           set_option(socket, SOL_IPV6, IPV6_MULTICAST_IF, interface);
}

bool prepare_to_receive(int socket, const LocalAddress& local) {
    if (!set_option(socket, SOL_SOCKET, SO_RCVBUF, receive_buffer_size)) return false;
    if (!set_option(socket, SOL_UDP, UDP_GRO, 1)) return false;
    if (local.ip.is_v4()) {
        return set_option(socket, SOL_IP, IP_RECVTOS, 1) &&
               set_option(socket, SOL_IP, IP_RECVTTL, 1);
    }
    return set_option(socket, SOL_IPV6, IPV6_RECVTCLASS, 1) &&
           set_option(socket, SOL_IPV6, IPV6_RECVHOPLIMIT, 1) &&
           set_option(socket, SOL_UDP, UDP_NO_CHECK6_RX, 1);
}

bool refuse_input(int socket) {
    sock_filter keep_nothing{.code = BPF_RET | BPF_K, .k = 0};
    return set_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &keep_nothing});
}

/// Keeps out a group's frames that arrive on other interfaces, where someone else has joined it.
bool confine_to_interface(int socket, const LocalAddress& local) {
    if (local.ip.is_v4()) return set_option(socket, SOL_IP, IP_MULTICAST_ALL, 0);
    return set_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, local.interface);
}

bool change_membership(int socket, int change, const LocalAddress& local,
                       const transport::IpAddress& group) {
    const SocketAddress address(group, 0, local.interface);
    group_req request{.gr_interface = local.interface};
    std::memcpy(&request.gr_group, &address, address.size());
    return set_option(socket, group.is_v4() ? SOL_IP : SOL_IPV6, change, request);
}

void bind_roce_port(int socket, const LocalAddress& local) {
    const auto start = std::chrono::steady_clock::now();
    while (!bind_to(socket, {local.ip, transport::roce_port, local.interface})) {
        const int code = errno;
        const bool is_tentative = code == EADDRNOTAVAIL && !local.ip.is_v4();
        if (code != EADDRINUSE && !is_tentative) {
            os::check(-1, "cannot bind UDP port 4791 of ", local.ip);
        }
        const auto waited = std::chrono::steady_clock::now() - start;
        if (is_tentative && waited > wait_for_tentative_address) {
            throw os::Error(code, local.ip,
                            " is still tentative: its link is down, or another machine has it too"
                            " (`ip address` then says dadfailed); bring the link up, or choose"
                            " another address");
        }
        if (!is_tentative && waited > wait_for_previous_owner) {
            throw os::Error(code, "UDP port 4791 of ", local.ip,
                            " is in use, by another softhca fabric (`ss -uanp sport = 4791` names"
                            " the process; end it, or choose another address) or by Soft-RoCE,"
                            " which holds the port for all addresses (`modprobe -r rdma_rxe`)");
        }
        std::this_thread::sleep_for(20ms);
    }
}

}  // namespace

SocketAddress::SocketAddress(const sockaddr& address) : v6{} {
    std::memcpy(&v6, &address, address.sa_family == AF_INET ? sizeof v4 : sizeof v6);
}

SocketAddress::SocketAddress(const transport::IpAddress& ip, std::uint16_t port, unsigned interface)
    : v6{} {
    if (ip.is_v4()) {
        v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
        std::memcpy(&v4.sin_addr, ip.raw().data(), sizeof v4.sin_addr);
    } else {
        v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_scope_id = interface};
        std::memcpy(&v6.sin6_addr, ip.bytes.data(), sizeof v6.sin6_addr);
    }
}

transport::IpAddress SocketAddress::ip() const {
    if (!is_v4()) return transport::IpAddress::from(v6.sin6_addr.s6_addr);
    return transport::IpAddress::from(
        {reinterpret_cast<const std::uint8_t*>(&v4.sin_addr), sizeof v4.sin_addr});
}

os::Descriptor open_roce_socket(const LocalAddress& local) {
    os::Descriptor socket = new_udp_socket(local);
    const int number = socket.get();
    if (!socket || !prepare_to_send(number, local) || !prepare_to_receive(number, local)) {
        os::check(-1, "cannot set up a UDP socket for ", local.ip);
    }
    bind_roce_port(number, local);
    return socket;
}

os::Descriptor open_source_socket(const LocalAddress& local, std::uint16_t port) noexcept {
    if (port == 0) return {};  // which would ask for any port
    os::Descriptor socket = new_udp_socket(local);
    const int number = socket.get();
    const bool is_ready = socket && prepare_to_send(number, local) && refuse_input(number) &&
                          bind_to(number, {local.ip, port, local.interface});
    return is_ready ? std::move(socket) : os::Descriptor();
}

// Only a connected socket tells, and connecting one of UDP sends nothing.
std::optional<std::size_t> mtu_towards(const LocalAddress& local,
                                       const transport::IpAddress& destination) noexcept {
    const os::NoCancellation no_cancellation;
    const os::Descriptor socket = new_udp_socket(local);
    const SocketAddress peer(destination, transport::roce_port, local.interface);
    const bool is_v4 = local.ip.is_v4();
    int mtu = 0;
    socklen_t size = sizeof mtu;
    const bool is_known = socket && bind_to(socket.get(), {local.ip, 0, local.interface}) &&
                          connect(socket.get(), &peer.any, peer.size()) == 0 &&
                          getsockopt(socket.get(), is_v4 ? SOL_IP : SOL_IPV6,
                                     is_v4 ? IP_MTU : IPV6_MTU, &mtu, &size) == 0;
    return is_known ? std::optional<std::size_t>(mtu) : std::nullopt;
}

os::Descriptor open_group_socket(const LocalAddress& local, const transport::IpAddress& group) {
    if (!group.is_multicast() || group.is_v4() != local.ip.is_v4()) {
        throw os::Error(EINVAL, "cannot join ", group, ": an adapter at ", local.ip, " needs an ",
                        local.ip.is_v4() ? "IPv4" : "IPv6", " multicast group");
    }
    os::Descriptor socket = new_udp_socket(local);
    const int number = socket.get();
    const bool has_joined = socket && prepare_to_receive(number, local) &&
                            set_option(number, SOL_SOCKET, SO_REUSEADDR, 1) &&
                            confine_to_interface(number, local) &&
                            bind_to(number, {group, transport::roce_port, local.interface}) &&
                            change_membership(number, MCAST_JOIN_GROUP, local, group);
    if (!has_joined) os::check(-1, "cannot join the multicast group ", group);
    return socket;
}

void end_membership(int socket, const LocalAddress& local, const transport::IpAddress& group) {
    change_membership(socket, MCAST_LEAVE_GROUP, local, group);
}

}  // namespace softhca::device
