#include "tools/bench/runner/veth.hpp"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <chrono>
#include <cstring>
#include <string>
#include <thread>

#include "os/error.hpp"

namespace softhca::bench::veth {
namespace {

constexpr std::string_view interface_name = "veth0";

std::string bytes_of(const auto& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Returns a netlink attribute. Its `value` may consist of further ones.
std::string attribute(std::uint16_t type, std::string_view value) {
    std::string bytes =
        bytes_of(rtattr{static_cast<std::uint16_t>(RTA_LENGTH(value.size())), type});
    bytes += value;
    bytes.resize(RTA_ALIGN(bytes.size()));
    return bytes;
}

/// Makes an ioctl on an interface, and returns the kernel's answer.
ifreq control(std::string_view interface, unsigned long command, ifreq request = {}) {
    const os::Descriptor any(os::check(socket(AF_INET, SOCK_DGRAM, 0), "cannot create a socket"));
    interface.copy(request.ifr_name, IFNAMSIZ - 1);
    os::check(ioctl(any.get(), command, &request), "cannot set up ", interface);
    return request;
}

ifreq request_with(const char* address) {
    const sockaddr_in name{.sin_family = AF_INET, .sin_addr = {inet_addr(address)}};
    ifreq request{};
    std::memcpy(&request.ifr_addr, &name, sizeof name);
    return request;
}

}  // namespace

void create_pair(const os::Descriptor& other) {
    const std::string end = bytes_of(ifinfomsg{}) + attribute(IFLA_IFNAME, interface_name) +
                            attribute(IFLA_MTU, bytes_of(std::uint32_t{1500}));
    const std::string peer = end + attribute(IFLA_NET_NS_FD, bytes_of(other.get()));
    const std::string body =
        end +
        attribute(IFLA_LINKINFO, attribute(IFLA_INFO_KIND, "veth") +
                                     attribute(IFLA_INFO_DATA, attribute(VETH_INFO_PEER, peer)));
    const nlmsghdr header{static_cast<std::uint32_t>(NLMSG_LENGTH(body.size())), RTM_NEWLINK,
                          NLM_F_REQUEST | NLM_F_CREATE | NLM_F_EXCL | NLM_F_ACK};
    const std::string request = bytes_of(header) + body;

    constexpr const char* failure = "cannot make a veth pair";
    const os::Descriptor kernel(os::check(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE), failure));
    struct {
        nlmsghdr header;
        nlmsgerr result;
    } answer{};
    os::check(send(kernel.get(), request.data(), request.size(), 0), failure);
    os::check(recv(kernel.get(), &answer, sizeof answer, 0), failure);
    errno = -answer.result.error;
    os::check(answer.result.error, failure);
}

void bring_up(const char* address) {
    control(interface_name, SIOCSIFADDR, request_with(address));
    control(interface_name, SIOCSIFNETMASK, request_with("255.255.255.0"));
    for (const std::string_view interface : {std::string_view("lo"), interface_name}) {
        ifreq request = control(interface, SIOCGIFFLAGS);
        request.ifr_flags |= IFF_UP;
        control(interface, SIOCSIFFLAGS, request);
    }
}

void wait_for_carrier() {
    using namespace std::chrono_literals;
    const auto deadline = std::chrono::steady_clock::now() + 5s;
    while ((control(interface_name, SIOCGIFFLAGS).ifr_flags & IFF_RUNNING) == 0) {
        if (std::chrono::steady_clock::now() > deadline)
            throw os::Error(ENETDOWN, "the veth pair has no carrier");
        std::this_thread::sleep_for(5ms);
    }
}

}  // namespace softhca::bench::veth
