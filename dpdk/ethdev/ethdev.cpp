#include "dpdk/ethdev/ethdev.hpp"

#include <rte_bus_vdev.h>
#include <rte_errno.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <bitset>
#include <utility>

#include "dpdk/eal/log.hpp"
#include "os/error.hpp"
#include "os/no_cancellation.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::dpdk {
namespace {

constexpr std::uint16_t receive_descriptors = 1024;
constexpr std::uint16_t transmit_descriptors = 512;
constexpr unsigned mbuf_cache_size = 128;
/// Room for the two lcores' caches, which may grow to 1.5 times their size, and for the frames that
/// pause() sets aside.
constexpr unsigned idle_mbufs = 1024;
/// Some NICs take the size of a receive buffer in these units, and round down.
constexpr std::size_t buffer_unit = 1024;
/// The Ethernet header, two VLAN tags and the checksum.
constexpr std::size_t max_ethernet_overhead = 26;
constexpr std::size_t shortest_frame = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN;

std::bitset<RTE_MAX_ETHPORTS> open_ports;  ///< used only within run_control_path()

void check_dpdk(int result, const char* what) {
    if (result < 0) throw os::Error(-result, what, ": ", rte_strerror(-result), take_log());
}

rte_eth_dev_info info_of(std::uint16_t id) {
    rte_eth_dev_info info{};
    check_dpdk(rte_eth_dev_info_get(id, &info), "cannot query the port");
    return info;
}

void start_driver(const Devargs& device) {
    if (device.name.starts_with("net_")) {
        // Later releases let rte_dev_probe take 127 bytes, of which a socket's path can fill most.
        rte_vdev_init(device.name.c_str(), device.arguments().c_str());
    } else {
        rte_dev_probe(device.text().c_str());
    }
}

}  // namespace

void Ethdev::probe(const Devargs& device) {
    const auto exists = [&] {
        return rte_eth_dev_get_port_by_name(device.name.c_str(), &id_) == 0;
    };
    // EAL has already probed a PCI device that was named when it started.
    if (!exists()) start_driver(device);
    if (!exists()) {
        throw os::Error(ENODEV,
                        "no driver could make a port of it; check its arguments and your "
                        "privileges",
                        take_log());
    }
    if (open_ports[id_]) throw os::Error(EBUSY, "this process has it open already");
    device_ = info_of(id_).device;
    open_ports.set(id_);
}

std::size_t Ethdev::driver_mtu() const {
    const rte_eth_dev_info info = info_of(id_);
    return std::min<std::size_t>(info.max_mtu,
                                 info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN);
}

void Ethdev::require_mtu(std::size_t mtu) const {
    if (mtu <= driver_mtu()) return;
    throw os::Error(
        EINVAL, "its driver carries at most ", driver_mtu(),
        " bytes; lower mtu=, or for jumbo frames use net_af_packet0 on a kernel interface");
}

void Ethdev::configure(std::size_t mtu, std::size_t buffer_size, std::uint64_t receive_offloads) {
    set_mtu(mtu);
    rte_eth_conf configuration{};
    configuration.rxmode.offloads = receive_offloads & info_of(id_).rx_offload_capa;
    configuration.rxmode.mtu = static_cast<std::uint32_t>(std::min(mtu, driver_mtu()));
    check_dpdk(rte_eth_dev_configure(id_, 1, 1, &configuration), "cannot configure the port");

    std::uint16_t receive_size = receive_descriptors;
    std::uint16_t transmit_size = transmit_descriptors;
    check_dpdk(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_size, &transmit_size),
               "cannot size the port's queues");

    const int node = rte_eth_dev_socket_id(id_);
    const std::size_t needed =
        std::max(buffer_size, transport::max_frame_size + max_ethernet_overhead);
    const std::size_t room = RTE_PKTMBUF_HEADROOM + RTE_ALIGN_CEIL(needed, buffer_unit);
    pool_ = rte_pktmbuf_pool_create(os::text("softhca", id_).c_str(),
                                    receive_size + transmit_size + spare_mbufs + idle_mbufs,
                                    mbuf_cache_size, 0, static_cast<std::uint16_t>(room), node);
    if (pool_ == nullptr) {
        throw os::Error(ENOMEM,
                        "DPDK has no memory for the port's buffers; reserve more huge pages,"
                        " or for a virtual port try --eal '-m 512'",
                        take_log());
    }
    check_dpdk(rte_eth_rx_queue_setup(id_, 0, receive_size, node, nullptr, pool_),
               "cannot set up the receive queue");
    check_dpdk(rte_eth_tx_queue_setup(id_, 0, transmit_size, node, nullptr),
               "cannot set up the transmit queue");

    rte_ether_addr mac{};
    check_dpdk(rte_eth_macaddr_get(id_, &mac), "cannot read the port's MAC address");
    std::ranges::copy(mac.addr_bytes, mac_.begin());
    // IPv6 solicits by multicast. A driver that fails this call has no multicast filter.
    rte_eth_allmulticast_enable(id_);
}

int Ethdev::try_start() {
    const int result = rte_eth_dev_start(id_);
    started_ = result == 0;
    return result;
}

void Ethdev::start() {
    check_dpdk(try_start(), "cannot start the port");
}

void Ethdev::stop() {
    if (std::exchange(started_, false)) rte_eth_dev_stop(id_);
}

void Ethdev::close() {
    if (device_ == nullptr) return;
    stop();
    rte_eth_dev_close(id_);
    rte_dev_remove(std::exchange(device_, nullptr));
    rte_mempool_free(pool_);
    open_ports.reset(id_);
}

bool Ethdev::link_is_up() {
    const os::NoCancellation no_cancellation;
    const os::LockGuard lock(link_mutex_);
    rte_eth_link link{};
    return started_ && rte_eth_link_get_nowait(id_, &link) == 0 && link.link_status != 0;
}

device::PortLosses Ethdev::losses() {
    const os::NoCancellation no_cancellation;
    const os::LockGuard lock(link_mutex_);
    if (rte_eth_stats stats{}; started_ && rte_eth_stats_get(id_, &stats) == 0) {
        driver_losses_ = {.missed = stats.imissed, .unsent = stats.oerrors};
    }
    return {.missed = driver_losses_.missed, .unsent = driver_losses_.unsent + unsent_};
}

std::size_t Ethdev::transmit_burst(std::span<rte_mbuf*> frames) {
    if (!started_ || frames.empty()) return 0;
    return rte_eth_tx_burst(id_, 0, frames.data(), static_cast<std::uint16_t>(frames.size()));
}

std::size_t Ethdev::transmit(std::span<rte_mbuf*> frames) {
    const os::LockGuard lock(transmit_mutex_);
    if (!urgent_.empty()) [[unlikely]] {
        const std::size_t sent = transmit_burst({urgent_.data(), urgent_.size()});
        urgent_.erase(urgent_.begin(), urgent_.begin() + sent);
    }
    return transmit_burst(frames);
}

void Ethdev::transmit_first(transport::Bytes frame) {
    if (frame.size() > transport::EthernetHeader::size + mtu()) return;
    rte_mbuf* const copy = allocate();
    if (copy == nullptr) return;
    const std::size_t size = std::max(frame.size(), shortest_frame);
    char* const room = rte_pktmbuf_append(copy, static_cast<std::uint16_t>(size));
    std::fill(std::ranges::copy(frame, room).out, room + size, 0);
    vlan_.tag(copy);
    {
        const os::LockGuard lock(transmit_mutex_);
        if (urgent_.size() == urgent_.capacity()) {
            rte_pktmbuf_free(urgent_.front());
            urgent_.erase(urgent_.begin());
        }
        urgent_.push_back(copy);
    }
    transmit({});
}

void Ethdev::transmit_if_idle(transport::Bytes frame) {
    transmit({});
    if (const os::LockGuard lock(transmit_mutex_); !urgent_.empty()) return;
    transmit_first(frame);
}

std::size_t Ethdev::receive(std::span<rte_mbuf*> frames) {
    const os::LockGuard lock(receive_mutex_);
    if (!set_aside_.empty()) [[unlikely]] {
        const std::size_t count = std::min(frames.size(), set_aside_.size());
        std::copy_n(set_aside_.begin(), count, frames.begin());
        set_aside_.erase(set_aside_.begin(), set_aside_.begin() + count);
        return count;
    }
    if (!started_) return 0;
    return rte_eth_rx_burst(id_, 0, frames.data(), static_cast<std::uint16_t>(frames.size()));
}

void Ethdev::pause() {
    link_mutex_.lock();
    transmit_mutex_.lock();
    receive_mutex_.lock();
    if (!started_) return;
    const std::size_t before = set_aside_.size();
    set_aside_.resize(set_aside_.capacity());
    const auto room = static_cast<std::uint16_t>(set_aside_.size() - before);
    set_aside_.resize(before + rte_eth_rx_burst(id_, 0, set_aside_.data() + before, room));
}

void Ethdev::resume() {
    receive_mutex_.unlock();
    transmit_mutex_.unlock();
    link_mutex_.unlock();
}

}  // namespace softhca::dpdk
