#include "dpdk/ethdev/ethdev.hpp"

#include <rte_bus_vdev.h>
#include <rte_errno.h>

#include <algorithm>
#include <bitset>
#include <utility>
#include <vector>

#include "dpdk/eal/eal.hpp"
#include "dpdk/eal/log.hpp"
#include "os/error.hpp"
#include "os/no_cancellation.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::dpdk {
namespace {

constexpr std::uint16_t transmit_descriptors = 512;
/// Room for the two lcores' caches, which may grow to 1.5 times their size, and for the frames that
/// pause() sets aside.
constexpr unsigned idle_mbufs = 1024;
/// Some NICs take the size of a receive buffer in these units, and round down.
constexpr std::size_t buffer_unit = 1024;
/// The Ethernet header, two VLAN tags and the checksum.
constexpr std::size_t max_ethernet_overhead = 26;
constexpr std::size_t shortest_frame = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN;

std::bitset<RTE_MAX_ETHPORTS> open_ports;  ///< used only within run_control_path()

rte_eth_dev_info info_of(std::uint16_t id) {
    rte_eth_dev_info info{};
    check_dpdk(rte_eth_dev_info_get(id, &info), "cannot query the port");
    return info;
}

bool is_virtual(const Devargs& device) {
    return device.name.starts_with("net_");
}

const char* advice_on_probe(const Devargs& device, const std::string& log) {
    if (log.find("DDP package") != std::string::npos) return ice_package_advice;
    if (is_virtual(device)) return "check its arguments and your privileges";
    return "check its arguments, or if softhca has no driver for this NIC, give it back to the "
           "kernel and use --link dpdk:net_af_xdp0,iface=INTERFACE";
}

void start_driver(const Devargs& device) {
    if (is_virtual(device)) {
        // Later releases let rte_dev_probe take 127 bytes, of which a socket's path can fill most.
        rte_vdev_init(device.name.c_str(), device.arguments().c_str());
    } else {
        rte_dev_probe(device.text().c_str());
    }
}

}  // namespace

void check_dpdk(int result, const char* what) {
    if (result < 0) throw os::Error(-result, what, ": ", rte_strerror(-result), take_log());
}

void Ethdev::probe(const Devargs& device) {
    const auto exists = [&] {
        return rte_eth_dev_get_port_by_name(device.name.c_str(), &id_) == 0;
    };
    // EAL has already probed a PCI device that was named when it started.
    if (!exists()) start_driver(device);
    if (!exists()) {
        const std::string log = take_log();
        throw os::Error(ENODEV, "no driver could make a port of it; ", advice_on_probe(device, log),
                        log);
    }
    if (open_ports[id_]) throw os::Error(EBUSY, "this process has it open already");
    device_ = info_of(id_).device;
    open_ports.set(id_);
}

/// A driver that leaves max_mtu at its default limits only the frame, with its header and checksum.
std::size_t Ethdev::driver_mtu() const {
    const rte_eth_dev_info info = info_of(id_);
    if (info.max_mtu < info.max_rx_pktlen) return info.max_mtu;
    return info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN;
}

void Ethdev::configure(const Configuration& wanted) {
    set_mtu(wanted.mtu);
    rte_eth_conf configuration{};
    configuration.rxmode.offloads = wanted.receive_offloads & info_of(id_).rx_offload_capa;
    configuration.rxmode.mtu = static_cast<std::uint32_t>(std::min(wanted.mtu, driver_mtu()));
    configuration.intr_conf.rxq = wanted.has_interrupt;
    check_dpdk(rte_eth_dev_configure(id_, 1, 1, &configuration), "cannot configure the port");

    std::uint16_t receive_size = wanted.receive_descriptors;
    std::uint16_t transmit_size = transmit_descriptors;
    check_dpdk(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_size, &transmit_size),
               "cannot size the port's queues");
    if (pool_ == nullptr) create_pool(wanted.buffer_size, receive_size + transmit_size);
    const int node = rte_eth_dev_socket_id(id_);
    check_dpdk(rte_eth_rx_queue_setup(id_, 0, receive_size, node, nullptr, pool_),
               "cannot set up the receive queue");
    check_dpdk(rte_eth_tx_queue_setup(id_, 0, transmit_size, node, nullptr),
               "cannot set up the transmit queue");

    keep_mac();
    // This makes up for a multicast filter that is missing or full. A virtual function may not get
    // it, although the call succeeds.
    rte_eth_allmulticast_enable(id_);
}

void Ethdev::create_pool(std::size_t buffer_size, unsigned descriptors) {
    const std::size_t needed =
        std::max(buffer_size, transport::max_frame_size + max_ethernet_overhead);
    const std::size_t room = RTE_PKTMBUF_HEADROOM + RTE_ALIGN_CEIL(needed, buffer_unit);
    pool_ = rte_pktmbuf_pool_create(os::text("softhca", id_).c_str(),
                                    descriptors + spare_mbufs + idle_mbufs, mbuf_cache_size, 0,
                                    static_cast<std::uint16_t>(room), rte_eth_dev_socket_id(id_));
    if (pool_ == nullptr) {
        throw os::Error(ENOMEM,
                        "DPDK has no memory for the port's buffers; reserve more huge pages,"
                        " or for a virtual port try --eal '-m 512'",
                        take_log());
    }
}

/// The port keeps its first address, though a reset may give a virtual function another.
void Ethdev::keep_mac() {
    rte_ether_addr mac{};
    check_dpdk(rte_eth_macaddr_get(id_, &mac), "cannot read the port's MAC address");
    if (mac_ == transport::MacAddress{}) std::ranges::copy(mac.addr_bytes, mac_.begin());
    if (std::ranges::equal(mac.addr_bytes, mac_)) return;
    std::ranges::copy(mac_, mac.addr_bytes);
    check_dpdk(rte_eth_dev_default_mac_addr_set(id_, &mac),
               "its MAC address has changed, so restart the port's programs");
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
    started_ = false;
    rte_eth_dev_stop(id_);
}

void Ethdev::suspend() {
    pause();
    started_ = false;
    resume();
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
        // This counts attempts to get an mbuf, and not frames.
        if (stats.rx_nombuf > 0 && !std::exchange(has_lacked_mbufs_, true))
            os::warn("softhca: the DPDK port has run out of buffers, and may have lost frames");
    }
    return {.missed = driver_losses_.missed, .unsent = driver_losses_.unsent + unsent_};
}

void Ethdev::switch_interrupt(bool is_on) {
    const os::NoCancellation no_cancellation;
    const os::LockGuard lock(receive_lock_);
    // A driver that lacks these calls always has its interrupt on.
    if (started_) is_on ? rte_eth_dev_rx_intr_enable(id_, 0) : rte_eth_dev_rx_intr_disable(id_, 0);
}

void Ethdev::filter_multicast(std::span<const transport::MacAddress> groups) {
    std::vector<rte_ether_addr> list(groups.size());
    for (std::size_t i = 0; i < groups.size(); ++i)
        std::ranges::copy(groups[i], list[i].addr_bytes);
    const os::NoCancellation no_cancellation;
    const os::LockGuard lock(link_mutex_);
    if (!started_) return;
    const int result =
        rte_eth_dev_set_mc_addr_list(id_, list.data(), static_cast<std::uint32_t>(list.size()));
    if (result == 0 || result == -ENOTSUP) return;
    os::warn(os::text("softhca: the NIC refuses a filter for ", list.size(),
                      " multicast groups; a virtual function needs `trust on` to receive them"));
}

std::size_t Ethdev::drop(std::span<rte_mbuf*> frames) {
    rte_pktmbuf_free_bulk(frames.data(), static_cast<unsigned>(frames.size()));
    count_unsent(frames.size());
    return frames.size();
}

std::size_t Ethdev::transmit_burst(std::span<rte_mbuf*> frames) {
    if (!started_ || frames.empty()) return 0;
    return rte_eth_tx_burst(id_, 0, frames.data(), static_cast<std::uint16_t>(frames.size()));
}

std::size_t Ethdev::transmit(std::span<rte_mbuf*> frames) {
    const os::LockGuard lock(transmit_lock_);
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
        const os::LockGuard lock(transmit_lock_);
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
    if (const os::LockGuard lock(transmit_lock_); !urgent_.empty()) return;
    transmit_first(frame);
}

std::size_t Ethdev::receive(std::span<rte_mbuf*> frames) {
    const os::LockGuard lock(receive_lock_);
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
    transmit_lock_.lock();
    receive_lock_.lock();
    if (!started_) return;
    const std::size_t before = set_aside_.size();
    set_aside_.resize(set_aside_.capacity());
    const auto room = static_cast<std::uint16_t>(set_aside_.size() - before);
    set_aside_.resize(before + rte_eth_rx_burst(id_, 0, set_aside_.data() + before, room));
}

void Ethdev::resume() {
    receive_lock_.unlock();
    transmit_lock_.unlock();
    link_mutex_.unlock();
}

}  // namespace softhca::dpdk
