// A port on one of the kernel's interfaces, which the kernel goes on using.

#include <linux/ethtool.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <optional>
#include <vector>

#include "dpdk/eal/close_on_fork.hpp"
#include "dpdk/eal/log.hpp"
#include "dpdk/ethdev/drivers.hpp"
#include "os/carrier_losses.hpp"
#include "os/descriptor.hpp"
#include "os/error.hpp"
#include "os/no_cancellation.hpp"
#include "transport/wire/frame.hpp"
#include "transport/wire/network_header.hpp"

namespace softhca::dpdk {
namespace {

/// What precedes the IP header in a slot of the kernel's ring.
constexpr std::size_t slot_overhead = TPACKET_ALIGN(TPACKET2_HDRLEN + 16);
constexpr std::size_t largest_slot = 32768;
/// The kernel drops what does not fit, so the ring holds the windows of many QPs.
constexpr std::size_t ring_bytes = 8 << 20;
constexpr unsigned idle_polls_between_checks = 4096;

constexpr const char* privilege_advice =
    "; run as root, or give the program CAP_NET_RAW and CAP_NET_ADMIN";

/// The driver has no call that returns its socket, so __wrap_socket notes it here.
thread_local int last_packet_socket = -1;

template <typename Value>
void set_option(int socket, int level, int option, const Value& value) {
    setsockopt(socket, level, option, &value, sizeof value);
}

struct Interface {
    int index;
    std::size_t mtu;
};

Interface find_interface(const std::string& name) {
    const auto index = static_cast<int>(if_nametoindex(name.c_str()));
    if (index == 0) {
        throw os::Error(ENODEV, "there is no interface '", name,
                        "' in this network namespace; `ip link` lists them");
    }
    const os::Descriptor raw(socket(AF_PACKET, SOCK_RAW, 0));
    if (!raw && errno == EPERM)
        throw os::Error(EPERM, "may not open a packet socket", privilege_advice);
    os::check(raw.get(), "cannot open a packet socket");

    const auto query = [&](unsigned long what) {
        ifreq request{};
        name.copy(request.ifr_name, IFNAMSIZ - 1);
        os::check(ioctl(raw.get(), what, &request), "cannot query ", name);
        return request;
    };
    if (query(SIOCGIFHWADDR).ifr_hwaddr.sa_family != ARPHRD_ETHER) {
        throw os::Error(EINVAL, name, " is not an Ethernet interface; use a NIC or a veth");
    }
    if ((query(SIOCGIFFLAGS).ifr_flags & IFF_UP) == 0) {
        throw os::Error(ENETDOWN, name, " is down; run `ip link set ", name, " up`");
    }
    return {index, static_cast<std::size_t>(query(SIOCGIFMTU).ifr_mtu)};
}

/// Completes the ring's geometry, and returns the size of a slot.
std::size_t size_ring(Devargs& device, std::size_t mtu) {
    const std::size_t fitting =
        std::max<std::size_t>(2048, RTE_ALIGN_CEIL(mtu + slot_overhead, 256));
    const std::size_t slot = device.number("framesz", fitting);
    const std::size_t block = device.number("blocksz", std::lcm<std::size_t>(slot, getpagesize()));
    // The driver assumes that slots are contiguous. The kernel leaves a gap at the end of each
    // block unless the slots fill it exactly.
    if (slot <= slot_overhead || slot > largest_slot || block % slot != 0) {
        throw os::Error(EINVAL, "framesz=", slot, " must hold a frame, be at most ", largest_slot,
                        " and divide blocksz=", block, "; or leave both out");
    }
    device.set_default("framesz", os::text(slot));
    device.set_default("blocksz", os::text(block));
    device.set_default("framecnt",
                       os::text(std::max<std::size_t>(ring_bytes / block, 1) * (block / slot)));
    return slot;
}

os::Descriptor udp_socket_for(const transport::IpAddress& address) {
    return os::Descriptor(socket(address.is_v4() ? AF_INET : AF_INET6, SOCK_DGRAM, 0));
}

bool bind_on(int interface, const os::Descriptor& socket, const transport::IpAddress& address,
             std::uint16_t port) {
    set_option(socket.get(), SOL_SOCKET, SO_BINDTOIFINDEX, interface);
    const auto bind_to = [&](auto local, auto field) {
        std::memcpy(&(local.*field), address.raw().data(), sizeof(local.*field));
        return bind(socket.get(), reinterpret_cast<const sockaddr*>(&local), sizeof local) == 0;
    };
    return address.is_v4() ? bind_to(sockaddr_in{AF_INET, htons(port)}, &sockaddr_in::sin_addr)
                           : bind_to(sockaddr_in6{AF_INET6, htons(port)}, &sockaddr_in6::sin6_addr);
}

/// A kernel that has the same address receives the port's frames too, and would answer each with an
/// ICMP error if no socket were bound. This binds one that drops them. Failure is harmless: another
/// socket is bound already, or the kernel lacks that address family.
os::Descriptor discard_roce(const transport::IpAddress& address, int interface) {
    os::Descriptor sink = udp_socket_for(address);
    sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    set_option(sink.get(), SOL_SOCKET, SO_ATTACH_FILTER, sock_fprog{1, &drop});
    // The kernel may get the address later, or still be testing it for duplicates.
    set_option(sink.get(), IPPROTO_IP, IP_FREEBIND, 1);
    return bind_on(interface, sink, address, transport::roce_port) ? std::move(sink)
                                                                   : os::Descriptor();
}

class AfPacket final : public Ethdev {
public:
    AfPacket(const PortSettings& settings, std::span<const transport::IpAddress> addresses)
        : Ethdev(settings.vlan) {
        Devargs device = settings.device;
        device.allow_only({"iface", "blocksz", "framesz", "framecnt", "qdisc_bypass"});
        const auto name = device.find("iface");
        if (!name) throw os::Error(EINVAL, "name an interface, as in ", device.name, ",iface=eth0");
        const Interface interface = find_interface(*name);
        const std::size_t wanted_mtu = settings.mtu.value_or(transport::max_frame_size);
        const std::size_t slot = size_ring(device, std::min(wanted_mtu, interface.mtu));
        interface_ = interface.index;
        interface_mtu_ = interface.mtu;
        carrier_losses_.emplace(interface.index);
        largest_mtu_ = std::min(wanted_mtu, slot - slot_overhead);

        probe(device);
        socket_ = last_packet_socket;
        unmap_on_fork(socket_);
        configure({.mtu = std::min(largest_mtu_, interface.mtu), .buffer_size = slot});
        // Starting sets the interface's flags.
        if (try_start() != 0)
            throw os::Error(EPERM, "cannot start the port", privilege_advice, take_log());

        // Unless it is promiscuous, a NIC drops the VLANs that the kernel does not know.
        const unsigned short mode = vlan().id != 0 ? PACKET_MR_PROMISC : PACKET_MR_ALLMULTI;
        set_option(socket_, SOL_PACKET, PACKET_ADD_MEMBERSHIP, packet_mreq{interface.index, mode});
        // What the kernel sends would only fill the ring.
        set_option(socket_, SOL_PACKET, PACKET_IGNORE_OUTGOING, 1);
        // Frames beyond the socket's buffer would lie in the ring until the next burst.
        set_option(socket_, SOL_SOCKET, SO_SNDBUFFORCE, static_cast<int>(ring_bytes));
        for (const auto& address : addresses)
            sinks_.push_back(discard_roce(address, interface.index));
    }

    int descriptor() const override { return socket_; }

    /// Asks the kernel, because the driver always reports that the link is up.
    bool link_is_up() override {
        ifreq request{};
        request.ifr_ifindex = interface_;
        const bool exists = ioctl(socket_, SIOCGIFNAME, &request) == 0;
        if (exists && ioctl(socket_, SIOCGIFMTU, &request) == 0) {
            interface_mtu_ = request.ifr_mtu;
            set_mtu(std::min<std::size_t>(largest_mtu_, request.ifr_mtu));
        }
        const bool is_up = exists && has_carrier(request);
        clear_error();
        was_up_.store(is_up, std::memory_order_relaxed);
        return is_up;
    }

    /// Reading the kernel's count resets it, so it is added to whatever the driver has read.
    device::PortLosses losses() override {
        tpacket_stats kernel{};
        socklen_t size = sizeof kernel;
        getsockopt(socket_, SOL_PACKET, PACKET_STATISTICS, &kernel, &size);
        missed_ += kernel.tp_drops;
        device::PortLosses all = Ethdev::losses();
        all.missed += missed_;
        all.link_downs = carrier_losses_->count();
        return all;
    }

    bool kernel_answers_for(const transport::IpAddress& address) const override {
        const os::NoCancellation no_cancellation;
        return bind_on(interface_, udp_socket_for(address), address, 0);
    }

    /// An interface leaves room for a tag beyond its MTU.
    bool is_gso_run(std::size_t datagram_size) const override {
        return datagram_size >
               std::min<std::size_t>(interface_mtu_ + RTE_VLAN_HLEN, transport::max_frame_size);
    }

    std::size_t transmit(std::span<rte_mbuf*> frames) override {
        const os::NoCancellation no_cancellation;
        const bool is_up = was_up_.load(std::memory_order_relaxed) || link_is_up();
        return is_up ? Ethdev::transmit(frames) : drop(frames);
    }

    std::size_t receive(std::span<rte_mbuf*> frames) override {
        const std::size_t count = Ethdev::receive(frames);
        if (count == 0 && ++idle_polls_ % idle_polls_between_checks == 0) clear_error();
        return count;
    }

private:
    /// IFF_RUNNING lags the carrier by up to a second, but not every driver answers ethtool.
    bool has_carrier(ifreq request) const {
        ethtool_value link{ETHTOOL_GLINK};
        request.ifr_data = reinterpret_cast<char*>(&link);
        if (ioctl(socket_, SIOCETHTOOL, &request) == 0) return link.data != 0;
        return ioctl(socket_, SIOCGIFFLAGS, &request) == 0 &&
               (request.ifr_flags & IFF_RUNNING) != 0;
    }

    /// Once the interface has been down, the socket has a pending error. Until that is read, poll
    /// returns at once, and the next burst fails.
    void clear_error() const {
        int error = 0;
        socklen_t size = sizeof error;
        getsockopt(socket_, SOL_SOCKET, SO_ERROR, &error, &size);
    }

    int socket_ = -1;  ///< the driver's
    int interface_ = 0;
    std::size_t largest_mtu_ = 0;
    std::atomic<std::size_t> interface_mtu_ = 0;
    std::atomic<bool> was_up_ = true;
    unsigned idle_polls_ = 0;
    std::uint64_t missed_ = 0;
    std::optional<os::CarrierLosses> carrier_losses_;
    std::vector<os::Descriptor> sinks_;
};

}  // namespace

std::unique_ptr<Ethdev> open_af_packet(const PortSettings& settings,
                                       std::span<const transport::IpAddress> addresses) {
    return std::make_unique<AfPacket>(settings, addresses);
}

// NOLINTBEGIN(bugprone-reserved-identifier): see eal/wrapped_calls.cpp
extern "C" {

/// This also keeps every driver's sockets from the application's children.
int __real_socket(int family, int type, int protocol);
int __wrap_socket(int family, int type, int protocol) {
    const int made = __real_socket(family, type | SOCK_CLOEXEC, protocol);
    if (family == AF_PACKET) last_packet_socket = made;
    return close_on_fork(made);
}

/// The same for the connection of a memif server.
int __wrap_accept(int listener, sockaddr* peer, socklen_t* size) {
    return close_on_fork(accept4(listener, peer, size, SOCK_CLOEXEC));
}

/// The driver joins a fanout group named after the process and the interface, so two ports on one
/// interface would each get a part of the frames. With one queue, there is nothing to fan out.
int __real_setsockopt(int socket, int level, int option, const void* value, socklen_t size);
int __wrap_setsockopt(int socket, int level, int option, const void* value, socklen_t size) {
    if (level == SOL_PACKET && option == PACKET_FANOUT) return 0;
    return __real_setsockopt(socket, level, option, value, size);
}

/// The ring is the kernel's memory and is never paged out, so RLIMIT_MEMLOCK need not limit it.
void* __real_mmap64(void* where, std::size_t size, int access, int flags, int file, off64_t offset);
void* __wrap_mmap64(void* where, std::size_t size, int access, int flags, int file,
                    off64_t offset) {
    if (file == last_packet_socket) flags &= ~MAP_LOCKED;
    return __real_mmap64(where, size, access, flags, file, offset);
}
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace softhca::dpdk
