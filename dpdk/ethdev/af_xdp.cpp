// A port on one of the kernel's interfaces, whose RoCE frames bypass the kernel's network stack.
//
// XDP gives each frame either to us or to the kernel, but both need ARP and neighbour discovery. So
// the port has an af_packet port beside it, which receives copies of what the kernel gets. That
// also brings in multicast, and the frames that the NIC puts on its other queues.

#include "dpdk/ethdev/drivers.hpp"
#include "os/error.hpp"

#ifdef RTE_NET_AF_XDP

#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <poll.h>
#include <rte_errno.h>
#include <rte_mbuf_pool_ops.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#if __has_include(<xdp/xsk.h>)
#include <xdp/xsk.h>
#else
#include <bpf/xsk.h>
#endif

#include <algorithm>

#include "dpdk/eal/close_on_fork.hpp"
#include "dpdk/ethdev/receive_interrupt.hpp"
#include "dpdk/ethdev/xdp_program.hpp"
#include "os/mapping.hpp"
#include "os/no_cancellation.hpp"
#include "os/sleep.hpp"

namespace softhca::dpdk {
namespace {

using namespace std::chrono_literals;

/// The kernel's unit of memory for a frame, which must not cross a page. Each holds one mbuf.
constexpr std::size_t chunk_size = 4096;
constexpr std::size_t mbuf_size = chunk_size - RTE_CACHE_LINE_ROUNDUP(sizeof(rte_mempool_objhdr));
constexpr std::size_t largest_xdp_mtu = mbuf_size - sizeof(rte_mbuf) - RTE_PKTMBUF_HEADROOM -
                                        XDP_PACKET_HEADROOM - Vlan::tagged_header_size;
/// The size of each of the driver's rings for receiving, transmitting and completions.
constexpr std::uint16_t xdp_ring_size = 2048;
constexpr unsigned chunk_count = 3 * xdp_ring_size + Ethdev::spare_mbufs + 512;
constexpr std::size_t pool_bytes = chunk_count * chunk_size;

/// How the port and __wrap_xsk_socket__create speak, since the driver stands between them.
struct SocketRequest {
    bool must_copy = false;
    int socket = -1;
    int error = 0;
};
thread_local SocketRequest socket_request;

/// Set during the driver's bursts, whose system calls are then kept from blocking.
thread_local bool is_in_xdp_burst = false;
struct XdpBurst : os::NoCancellation {
    XdpBurst() { is_in_xdp_burst = true; }
    ~XdpBurst() { is_in_xdp_burst = false; }
};

std::uint32_t receive_queues_of(const std::string& interface) {
    ethtool_channels channels{ETHTOOL_GCHANNELS};
    ifreq request{};
    interface.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_data = reinterpret_cast<char*>(&channels);
    const os::Descriptor any(socket(AF_INET, SOCK_DGRAM, 0));
    ioctl(any.get(), SIOCETHTOOL, &request);
    return std::max(channels.combined_count + channels.rx_count, 1U);
}

std::uint32_t choose_queue(const Devargs& device, const std::string& interface) {
    const std::uint32_t queues = receive_queues_of(interface);
    if (queues > 1 && !device.find("start_queue")) {
        os::warn(os::text("softhca: af_xdp is fast only on one of the ", queues, " queues of ",
                          interface, "; run `ethtool -L ", interface,
                          " combined 1`, or steer UDP port 4791 to a queue and add start_queue="));
    }
    const std::size_t queue =
        device.find("start_queue") == "0" ? 0 : device.number("start_queue", 0);
    if (queue < queues) return static_cast<std::uint32_t>(queue);
    throw os::Error(EINVAL, "start_queue= must be below ", queues, ", the number of queues of ",
                    interface);
}

std::unique_ptr<Ethdev> open_kernel_path(PortSettings settings,
                                         std::span<const transport::IpAddress> addresses) {
    const Devargs& device = settings.device;
    device.allow_only({"iface", "start_queue", "busy_budget", "force_copy"});
    const auto name = device.find("iface");
    if (!name) throw os::Error(EINVAL, "name an interface, as in ", device.name, ",iface=eth0");
    settings.device = Devargs(os::text("net_af_packet_", device.name, ",iface=", *name));
    settings.mtu = std::min(settings.mtu.value_or(largest_xdp_mtu), largest_xdp_mtu);
    return open_af_packet(settings, addresses);
}

/// The driver takes its mbufs to fill their memory without a gap, which a usual pool does not.
rte_mempool* create_pool_in(const os::Mapping& memory, std::uint16_t port) {
    rte_mempool* const pool = rte_mempool_create_empty(
        os::text("softhca", port).c_str(), chunk_count, mbuf_size, Ethdev::mbuf_cache_size,
        sizeof(rte_pktmbuf_pool_private), SOCKET_ID_ANY,
        RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG);
    if (pool == nullptr) check_dpdk(-rte_errno, "cannot create the port's buffers");
    rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), nullptr);
    rte_pktmbuf_pool_init(pool, nullptr);
    const int result = rte_mempool_populate_iova(pool, memory.as<char>(), RTE_BAD_IOVA, pool_bytes,
                                                 nullptr, nullptr);
    if (result < 0) rte_mempool_free(pool);
    check_dpdk(result, "cannot create the port's buffers");
    rte_mempool_obj_iter(pool, rte_pktmbuf_init, nullptr);
    return pool;
}

class AfXdp final : public Ethdev {
public:
    AfXdp(const PortSettings& settings, std::span<const transport::IpAddress> addresses)
        : Ethdev(settings.vlan),
          kernel_(open_kernel_path(settings, addresses)),
          interface_(settings.device.find("iface").value_or("")),
          program_(if_nametoindex(interface_.c_str()), choose_queue(settings.device, interface_),
                   addresses, vlan(), largest_xdp_mtu + Vlan::tagged_header_size) {
        try {
            open(settings.device);
        } catch (...) {
            close();
            throw;
        }
    }
    /// The driver goes first. It uses our memory, and may close the socket itself.
    ~AfXdp() override { close(); }

    int descriptor() const override { return interrupt_.descriptor(); }
    void acknowledge_interrupt() override { interrupt_.acknowledge(); }

    bool link_is_up() override {
        const bool is_up = kernel_->link_is_up();
        set_mtu(kernel_->mtu());
        was_up_.store(is_up, std::memory_order_relaxed);
        return is_up;
    }

    /// The driver's figures leave out a full ring, and include the frames that we send again.
    device::PortLosses losses() override {
        xdp_statistics xdp{};
        socklen_t size = sizeof xdp;
        getsockopt(socket_->get(), SOL_XDP, XDP_STATISTICS, &xdp, &size);
        device::PortLosses all = kernel_->losses();
        all.missed += xdp.rx_dropped + xdp.rx_ring_full;
        all.unsent += xdp.tx_invalid_descs + unsent();
        return all;
    }

    bool kernel_answers_for(const transport::IpAddress& address) const override {
        return kernel_->kernel_answers_for(address);
    }

    bool is_gso_run(std::size_t datagram_size) const override {
        return kernel_->is_gso_run(datagram_size);
    }

    std::size_t transmit(std::span<rte_mbuf*> frames) override {
        const XdpBurst burst;
        const bool is_up = was_up_.load(std::memory_order_relaxed) || link_is_up();
        return is_up ? Ethdev::transmit(frames) : drop(frames);
    }

    /// The kernel's traffic gets at most half of a burst, so that it cannot starve ours.
    std::size_t receive(std::span<rte_mbuf*> frames) override {
        const std::size_t count = kernel_->receive(frames.first((frames.size() + 1) / 2));
        const XdpBurst burst;
        return count + Ethdev::receive(frames.subspan(count));
    }

private:
    void open(Devargs device) {
        // Busy polling costs a system call for each poll, and gains only on a tuned interface.
        device.set_default("busy_budget", "0");
        // The driver would take any word for 0.
        if (device.find("busy_budget") != "0") device.number("busy_budget", 0);
        probe(device);
        use_pool(create_pool_in(memory_, id()));
        socket_request = {.must_copy = program_.is_generic()};
        try {
            configure({.mtu = kernel_->mtu(), .receive_descriptors = xdp_ring_size});
        } catch (const os::Error& error) {
            if (socket_request.error == 0) {
                throw os::Error(error.code(), error.what(), "; af_xdp locks ", pool_bytes >> 20,
                                " MiB, which takes CAP_IPC_LOCK or a higher `ulimit -l`");
            }
            errno = socket_request.error;
            os::check(-1, "cannot bind an XDP socket to ", interface_);
        }
        socket_.emplace(os::Descriptor(socket_request.socket));
        fcntl(socket_->get(), F_SETFD, FD_CLOEXEC);
        close_on_fork(socket_->get());
        unmap_on_fork(socket_->get());
        start();
        program_.redirect_to(socket_->get());
        interrupt_.add_source(socket_->get());
        interrupt_.add_source(kernel_->descriptor());
    }

    std::unique_ptr<Ethdev> kernel_;
    std::string interface_;
    XdpProgram program_;
    /// Not EAL's memory, which could be reused while the NIC still writes to it: the kernel lets go
    /// of a closed socket only some time later.
    os::Mapping memory_{os::create_shared_memory("softhca-xdp", pool_bytes), pool_bytes};
    /// The driver's. Some releases forget to close it, which would keep the queue busy.
    std::optional<os::ExportedDescriptor> socket_;
    ReceiveInterrupt interrupt_;
    std::atomic<bool> was_up_ = true;
};

}  // namespace

std::unique_ptr<Ethdev> open_af_xdp(const PortSettings& settings,
                                    std::span<const transport::IpAddress> addresses) {
    return std::make_unique<AfXdp>(settings, addresses);
}

// NOLINTBEGIN(bugprone-reserved-identifier): see eal/wrapped_calls.cpp
extern "C" {

/// The socket is made without the library's XDP program. The queue stays busy for a moment after
/// its last socket was closed, as when one owner of the port follows another.
decltype(xsk_socket__create) __real_xsk_socket__create;
int __wrap_xsk_socket__create(xsk_socket** made, const char* interface, std::uint32_t queue,
                              xsk_umem* memory, xsk_ring_cons* receive, xsk_ring_prod* transmit,
                              const xsk_socket_config* wanted) {
    xsk_socket_config config = *wanted;
    config.libbpf_flags |= XSK_LIBBPF_FLAGS__INHIBIT_PROG_LOAD;
    if (socket_request.must_copy) config.bind_flags |= XDP_COPY;
    int result = 0;
    const auto is_settled = [&] {
        result =
            __real_xsk_socket__create(made, interface, queue, memory, receive, transmit, &config);
        return result != -EBUSY;
    };
    os::poll_until(is_settled, 5ms, 5s);
    socket_request.error = -result;
    if (result == 0) socket_request.socket = xsk_socket__fd(*made);
    return result;
}

/// As it closes, the driver would detach whatever XDP program the interface has. The second name is
/// that of libbpf before 0.7.
int __wrap_bpf_xdp_detach(int /*interface*/, std::uint32_t /*flags*/, const void* /*options*/) {
    return 0;
}
int __wrap_bpf_set_link_xdp_fd(int /*interface*/, int /*program*/, std::uint32_t /*flags*/) {
    return 0;
}

/// A receive burst that finds no frame calls this to wake the NIC's driver, and waits for a second.
int __real_poll(pollfd* descriptors, nfds_t count, int timeout);
int __wrap_poll(pollfd* descriptors, nfds_t count, int timeout) {
    return __real_poll(descriptors, count, is_in_xdp_burst ? 0 : timeout);
}

/// A transmit burst repeats this for as long as the NIC is busy, which may be for ever. The frames
/// that are left stay in the ring, and leave with the next burst.
ssize_t __real_send(int socket, const void* bytes, std::size_t size, int flags);
ssize_t __wrap_send(int socket, const void* bytes, std::size_t size, int flags) {
    if (!is_in_xdp_burst) return __real_send(socket, bytes, size, flags);
    constexpr int frames_per_call = 32;  // the kernel's limit
    for (int call = 0; call < xdp_ring_size / frames_per_call; ++call) {
        const ssize_t result = __real_send(socket, bytes, size, flags);
        if (result >= 0 || (errno != EAGAIN && errno != EBUSY)) return result;
    }
    errno = ENOBUFS;
    return -1;
}
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace softhca::dpdk

#else

std::unique_ptr<softhca::dpdk::Ethdev> softhca::dpdk::open_af_xdp(
    const PortSettings& /*settings*/, std::span<const transport::IpAddress> /*addresses*/) {
    throw os::Error(ENOTSUP, "softhca was built with a DPDK that lacks af_xdp; use net_af_packet0");
}

#endif
