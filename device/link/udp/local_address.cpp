#include "device/link/udp/local_address.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <memory>

#include "device/link/udp/sockets.hpp"
#include "os/error.hpp"

namespace softhca::device {
namespace {

bool entry_has(const ifaddrs& entry, const transport::IpAddress& address) {
    const int family = address.is_v4() ? AF_INET : AF_INET6;
    if (entry.ifa_addr == nullptr || entry.ifa_addr->sa_family != family) return false;
    if (entry.ifa_flags == IFF_UP) return false;  // one that the provider adds for an --address
    const transport::IpAddress own = SocketAddress(*entry.ifa_addr).ip();
    if (own == address) return true;
    // The loopback interface answers to the whole of 127.0.0.0/8.
    return own.is_loopback() && address.is_loopback();
}

}  // namespace

LocalAddress find_local_address(const transport::IpAddress& address) {
    ifaddrs* first = nullptr;
    os::check(getifaddrs(&first), "cannot list this machine's addresses");
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry_has(*entry, address)) return {address, if_nametoindex(entry->ifa_name)};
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

}  // namespace softhca::device
