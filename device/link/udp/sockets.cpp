#include "device/link/udp/sockets.hpp"

#include <ifaddrs.h>
#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>

#include <array>
#include <chrono>
#include <cstring>
#include <thread>

#include "fabric/ipc/device_view.hpp"
#include "os/error.hpp"
#include "os/no_cancellation.hpp"
#include "transport/wire/network_header.hpp"

namespace softhca::device {
namespace {

using namespace std::chrono_literals;

constexpr int receive_buffer_size = 4 << 20;
/// This is more than the kernel queues for an unresolved neighbour, so that one such neighbour
/// cannot block a shared socket. It is less than an interface's usual queue, so that frames wait
/// here instead of being dropped there.
constexpr int send_buffer_size = 256 << 10;

constexpr auto bind_interval = 20ms;
constexpr auto port_in_use_timeout = 1s;
/// Duplicate address detection takes up to two seconds by default.
constexpr auto tentative_address_timeout = 3s;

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

/// The ICRC covers the IPv4 identification, so we must predict it. Linux's ip_select_ident_segs()
/// chooses 0 for a socket that sets DF and is not connected.
bool prepare_to_send(int socket, const LocalAddress& local) {
    const int interface = static_cast<int>(local.interface);
    constexpr int hop_limit = transport::default_hop_limit;
    if (!set_option(socket, SOL_SOCKET, SO_SNDBUF, send_buffer_size)) return false;
    if (local.ip.is_v4()) {
        return set_option(socket, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO) &&
               set_option(socket, SOL_IP, IP_TTL, hop_limit) &&
               set_option(socket, SOL_IP, IP_MULTICAST_IF, ip_mreqn{.imr_ifindex = interface});
    }
    return set_option(socket, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO) &&
           set_option(socket, SOL_IPV6, IPV6_UNICAST_HOPS, hop_limit) &&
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

bool are_in_one_namespace(int one, int other, const LocalAddress& local) {
    const auto namespace_of = [](int socket) {
        constexpr int netns_cookie = 71;  // SO_NETNS_COOKIE, which older headers lack
        std::uint64_t cookie = 0;
        socklen_t size = sizeof cookie;
        getsockopt(socket, SOL_SOCKET, netns_cookie, &cookie, &size);
        return cookie;
    };
    // Linux does not tell before 5.14. But bind() fails in a namespace that lacks the address.
    const std::uint64_t cookie = namespace_of(one);
    return cookie != 0 ? cookie == namespace_of(other) : !local.ip.is_loopback();
}

void bind_roce_port(int socket, const LocalAddress& local) {
    const SocketAddress address(local.ip, transport::roce_port, local.interface);
    for (auto waited = 0ms; !bind_to(socket, address); waited += bind_interval) {
        const int code = errno;
        const bool is_tentative = code == EADDRNOTAVAIL && !local.ip.is_v4();
        if (code != EADDRINUSE && !is_tentative) {
            os::check(-1, "cannot bind UDP port 4791 of ", local.ip);
        }
        if (is_tentative && waited > tentative_address_timeout) {
            throw os::Error(code, local.ip,
                            " is still tentative: its link is down, or another machine has it too"
                            " (`ip address` then says dadfailed); bring the link up, or choose"
                            " another address");
        }
        if (!is_tentative && waited > port_in_use_timeout) {
            throw os::Error(code, "UDP port 4791 of ", local.ip,
                            " is in use, by another softhca fabric or a stopped process of this one"
                            " (`ss -uanp sport = 4791` names the process; end it, or choose another"
                            " address) or by Soft-RoCE, which holds the port for all addresses"
                            " (`modprobe -r rdma_rxe`)");
        }
        std::this_thread::sleep_for(bind_interval);
    }
}

}  // namespace

LocalAddress find_local_address(const transport::IpAddress& address) {
    ifaddrs* first = nullptr;
    os::check(getifaddrs(&first), "cannot list this machine's addresses");
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        const std::optional<transport::IpAddress> own = fabric::ip_of_interface(*entry);
        // The provider's getifaddrs adds entries for --address, whose only flag is IFF_UP.
        if (!own || own->is_v4() != address.is_v4() || entry->ifa_flags == IFF_UP) continue;
        // The loopback interface answers to the whole of 127.0.0.0/8.
        if (*own == address || (own->is_loopback() && address.is_loopback()))
            return {address, if_nametoindex(entry->ifa_name)};
    }
    throw os::Error(EADDRNOTAVAIL, address, " is not an address of this machine: ",
                    address.is_loopback() ? "run `ip link set lo up`, or " : "",
                    "choose one that `ip address` lists");
}

std::optional<InterfaceState> interface_state(const LocalAddress& local, int socket) {
    ifreq request{};
    request.ifr_ifindex = static_cast<int>(local.interface);
    if (ioctl(socket, SIOCGIFNAME, &request) < 0) return std::nullopt;
    if (ioctl(socket, SIOCGIFFLAGS, &request) < 0) return std::nullopt;
    const bool is_up = (request.ifr_flags & IFF_RUNNING) != 0;
    if (ioctl(socket, SIOCGIFMTU, &request) < 0) return std::nullopt;
    return InterfaceState{is_up, static_cast<std::size_t>(request.ifr_mtu)};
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

os::Descriptor open_roce_socket(const LocalAddress& local, PortUse use) {
    os::Descriptor socket = new_udp_socket(local);
    const int number = socket.get();
    if (!socket || !prepare_to_send(number, local) || !prepare_to_receive(number, local) ||
        (use == PortUse::shared && !allow_port_sharing(number))) {
        os::check(-1, "cannot set up a UDP socket for ", local.ip);
    }
    bind_roce_port(number, local);
    return socket;
}

bool allow_port_sharing(int socket) {
    return set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
}

std::uint32_t drops_at(int socket) {
    std::array<std::uint32_t, SK_MEMINFO_DROPS + 1> meminfo{};
    socklen_t size = sizeof meminfo;
    getsockopt(socket, SOL_SOCKET, SO_MEMINFO, meminfo.data(), &size);
    return meminfo[SK_MEMINFO_DROPS];
}

os::Descriptor open_source_socket(const LocalAddress& local, std::uint16_t port,
                                  int roce_socket) noexcept {
    if (port == 0) return {};  // binding to port 0 would choose any port
    os::Descriptor socket = new_udp_socket(local);
    const int number = socket.get();
    const bool is_ready = socket && are_in_one_namespace(number, roce_socket, local) &&
                          prepare_to_send(number, local) && refuse_input(number) &&
                          bind_to(number, {local.ip, port, local.interface});
    return is_ready ? std::move(socket) : os::Descriptor();
}

// Only a connected socket reports the path MTU. Connecting a UDP socket sends nothing.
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

bool change_membership(int socket, int change, const LocalAddress& local,
                       const transport::IpAddress& group) {
    const SocketAddress address(group, 0, local.interface);
    group_req request{.gr_interface = local.interface};
    std::memcpy(&request.gr_group, &address, address.size());
    return set_option(socket, group.is_v4() ? SOL_IP : SOL_IPV6, change, request);
}

}  // namespace softhca::device
