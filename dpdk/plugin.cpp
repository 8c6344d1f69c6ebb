// The DPDK link: device::NetworkPort on any ethdev port.

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <memory>
#include <thread>
#include <tuple>

#include "device/link/network_port.hpp"
#include "dpdk/control_plane.hpp"
#include "dpdk/eal/eal.hpp"
#include "dpdk/ethdev/drivers.hpp"
#include "dpdk/ethdev/settings.hpp"
#include "dpdk/transmitter.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace softhca::dpdk {
namespace {

constexpr std::size_t receive_burst_size = 64;
constexpr std::size_t longest_receive_queue = 4096;
constexpr std::chrono::milliseconds drain_timeout{250};

IpHost::Checksum checksum_state(const rte_mbuf& mbuf) {
    const bool is_good =
        (mbuf.ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_GOOD;
    return is_good ? IpHost::Checksum::good : IpHost::Checksum::unchecked;
}

class EthdevPort final : public device::NetworkPort {
public:
    EthdevPort(const PortSettings& settings, const device::PortOptions& options)
        : ethdev_(open_ethdev(settings, options)),
          is_poll_mode_(settings.is_poll_mode),
          control_(*ethdev_, options.addresses),
          transmitter_(*ethdev_, control_, settings.routes) {
        is_up();
    }
    ~EthdevPort() override;

    [[gnu::flatten]] std::uint8_t* reserve(std::size_t size, transport::Traffic traffic) override {
        return transmitter_.reserve(size, traffic);
    }
    [[gnu::flatten]] void commit() override { transmitter_.commit(); }
    bool flush() override { return transmitter_.flush(); }

    std::size_t receive(std::span<Bytes> frames) override;

    int descriptor() const override { return ethdev_->descriptor(); }
    void enable_interrupt() override { ethdev_->enable_interrupt(); }
    void acknowledge_interrupt() override { ethdev_->acknowledge_interrupt(); }
    bool is_poll_mode() const override { return is_poll_mode_; }
    std::size_t mtu() const override { return ethdev_->mtu(); }
    bool is_up() override;
    device::PortLosses losses() override { return ethdev_->losses(); }

    void join(const IpAddress& group) override;
    void leave(const IpAddress& group) override;

private:
    void drain();
    std::size_t receive_burst(std::span<Bytes> frames);

    std::unique_ptr<Ethdev> ethdev_;
    const bool is_poll_mode_;
    ControlPlane control_;
    alignas(RTE_CACHE_LINE_SIZE) Transmitter transmitter_;
    alignas(RTE_CACHE_LINE_SIZE) std::array<rte_mbuf*, receive_burst_size> burst_{};
    std::size_t burst_size_ = 0;
};

EthdevPort::~EthdevPort() {
    const auto close = [this] {
        drain();
        ethdev_.reset();
    };
    try {
        if (!eal_belongs_to_parent()) run_control_path(close);
    } catch (const std::exception& error) {
        os::warn(os::text("softhca: cannot close the DPDK port: ", error.what()));
    }
    // A port that is still open is leaked: it is the parent's, or the control path has failed.
    std::ignore = ethdev_.release();
}

void EthdevPort::drain() {
    const Time limit = coarse_now() + drain_timeout;
    std::array<Bytes, receive_burst_size> ignored;
    while (!flush() && coarse_now() < limit) {
        if (receive(ignored) == 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
}

/// A caller that gets nothing may go to sleep, and no interrupt comes for frames that are already
/// queued. So this looks past the frames that are not for the caller.
std::size_t EthdevPort::receive(std::span<Bytes> frames) {
    for (std::size_t skipped = 0;; skipped += burst_size_) {
        const std::size_t count = receive_burst(frames);
        if (count > 0 || burst_size_ == 0 || skipped > longest_receive_queue) return count;
    }
}

std::size_t EthdevPort::receive_burst(std::span<Bytes> frames) {
    act_as_lcore(Lcore::receive);
    if (burst_size_ > 0) rte_pktmbuf_free_bulk(burst_.data(), static_cast<unsigned>(burst_size_));
    burst_size_ = ethdev_->receive(std::span(burst_).first(std::min(frames.size(), burst_.size())));

    std::size_t count = 0;
    for (rte_mbuf* mbuf : std::span(burst_).first(burst_size_)) {
        // e1000 splits frames at 4096 bytes, though the first mbuf has room for any of ours.
        if (rte_pktmbuf_linearize(mbuf) != 0 || !ethdev_->vlan().admit(mbuf)) continue;
        const Bytes frame(rte_pktmbuf_mtod(mbuf, const std::uint8_t*), mbuf->data_len);
        if (control_.admit(frame, checksum_state(*mbuf))) {
            frames[count++] = frame.subspan(transport::EthernetHeader::size);
        }
    }
    return count;
}

bool EthdevPort::is_up() {
    act_as_lcore(Lcore::control);
    ethdev_->maintain();
    const bool link_is_up = ethdev_->link_is_up();
    control_.tick(link_is_up);
    return link_is_up || ethdev_->waits_for_peer();
}

void EthdevPort::join(const IpAddress& group) {
    if (!group.is_multicast()) throw os::Error(EINVAL, group, " is not a multicast group");
    act_as_lcore(Lcore::control);
    control_.join(group);
}

void EthdevPort::leave(const IpAddress& group) {
    act_as_lcore(Lcore::control);
    control_.leave(group);
}

std::unique_ptr<device::NetworkPort> open_port(const device::PortOptions& options) {
    if (eal_belongs_to_parent()) {
        throw os::Error(EBUSY,
                        "DPDK was started before this process forked, and cannot start "
                        "again; open the device after fork(), or exec");
    }
    os::set_verbosity(options.verbosity);  // the plug-in has a copy of its own
    const PortSettings settings(options);
    std::unique_ptr<device::NetworkPort> port;
    run_control_path([&] { port = std::make_unique<EthdevPort>(settings, options); });
    return port;
}

}  // namespace
}  // namespace softhca::dpdk

extern "C" [[gnu::visibility("default")]] softhca::device::OpenPort softhca_open_port;

softhca::device::NetworkPort* softhca_open_port(const softhca::device::PortOptions& options,
                                                std::string& why) {
    try {
        return softhca::dpdk::open_port(options).release();
    } catch (const std::exception& error) {
        why = softhca::os::text("DPDK port ", options.device, ": ", error.what());
        return nullptr;
    }
}
