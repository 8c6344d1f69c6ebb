#pragma once

#include <boost/container/static_vector.hpp>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "device/link/network_port.hpp"
#include "dpdk/ethdev/devargs.hpp"
#include "dpdk/ethdev/vlan.hpp"
#include "os/spin_lock.hpp"
#include "transport/wire/ethernet.hpp"

namespace softhca::dpdk {

/// A mempool has a cache for each lcore, and none for other threads. Any thread may call a port,
/// but only one at a time transmits and one receives, so each direction borrows an lcore ID. That
/// is safe because the plug-in's copy of DPDK is private. Control calls use no cache.
enum class Lcore : unsigned { transmit = 1, receive = 2, control = LCORE_ID_ANY };

inline void act_as_lcore(Lcore lcore) {
    RTE_PER_LCORE(_lcore_id) = static_cast<unsigned>(lcore);
}

/// Throws if `result` is a negative errno, with what DPDK has logged.
void check_dpdk(int result, const char* what);

/// A DPDK port with one queue each way, and its mbufs. A subclass opens it for one kind of driver.
/// It is made and destroyed in run_control_path(); bursts come from any thread.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each direction has its own cache lines
class Ethdev {
public:
    /// How many mbufs its user may keep. They are freed with the pool, and need not be returned
    /// first.
    static constexpr unsigned spare_mbufs = 1536;
    static constexpr unsigned mbuf_cache_size = 128;

    Ethdev(const Ethdev&) = delete;
    Ethdev& operator=(const Ethdev&) = delete;
    virtual ~Ethdev() { close(); }

    const transport::MacAddress& mac() const { return mac_; }
    std::size_t mtu() const { return mtu_.load(std::memory_order_relaxed); }
    const Vlan& vlan() const { return vlan_; }
    /// These three are as in NetworkPort.
    virtual int descriptor() const { return -1; }
    virtual void enable_interrupt() {}
    virtual void acknowledge_interrupt() {}
    /// Called a few times a second, by the thread that calls the next one.
    virtual void maintain() {}
    /// Names all multicast addresses that the port must receive.
    virtual void set_multicast_filter(std::span<const transport::MacAddress> /*groups*/) {}
    /// Also brings mtu() up to date.
    virtual bool link_is_up();
    virtual device::PortLosses losses();
    void count_unsent(std::size_t frames = 1) { unsent_ += frames; }
    /// Whether the link comes up only when the peer's program starts. Such a port is always
    /// reported as active, since a server would not start on one that is down.
    virtual bool waits_for_peer() const { return false; }
    /// Whether the kernel receives the same frames and has this address too, so that it answers
    /// pings.
    virtual bool kernel_answers_for(const transport::IpAddress& /*address*/) const { return false; }

    /// Whether a received datagram of this size can only be several that the kernel has not cut up.
    virtual bool is_gso_run(std::size_t /*datagram_size*/) const { return false; }

    rte_mbuf* allocate() { return rte_pktmbuf_alloc(pool_); }
    bool allocate(std::span<rte_mbuf*> all) {
        return rte_pktmbuf_alloc_bulk(pool_, all.data(), static_cast<unsigned>(all.size())) == 0;
    }

    /// Returns how many of the frames it took. The others are still the caller's.
    virtual std::size_t transmit(std::span<rte_mbuf*> frames);
    /// Sends a copy of an untagged frame now, or else ahead of the next burst.
    void transmit_first(transport::Bytes frame);
    /// The same for a frame of low priority, which is dropped if others are waiting.
    void transmit_if_idle(transport::Bytes frame);

    virtual std::size_t receive(std::span<rte_mbuf*> frames);

protected:
    struct Configuration {
        std::size_t mtu = 0;
        std::size_t buffer_size = 0;  ///< that mbufs must hold, if that exceeds the largest frame
        std::uint16_t receive_descriptors = 1024;
        std::uint64_t receive_offloads = 0;  ///< those that the driver lacks are left out
        bool has_interrupt = false;
        bool leads_to_network = false;  ///< so that the driver has to accept the MTU
    };

    explicit Ethdev(Vlan vlan) : vlan_(vlan) {}

    /// Finds or makes the device.
    void probe(const Devargs& device);
    /// The largest MTU that the driver reports.
    std::size_t driver_mtu() const;
    /// Has configure() use this pool instead of making one. It is freed with the port.
    void use_pool(rte_mempool* pool) { pool_ = pool; }
    /// Sets up the queues of a stopped port. The driver is not told of an MTU above its reported
    /// maximum, since virtual drivers carry more than they report.
    void configure(const Configuration& wanted);
    void set_mtu(std::size_t mtu) { mtu_.store(mtu, std::memory_order_relaxed); }
    /// Returns zero or a negative errno.
    int try_start();
    void start();
    void stop();
    void close();
    /// Keeps all calls out of the driver until the next start(), without making them wait.
    void suspend();

    void switch_interrupt(bool is_on);
    void filter_multicast(std::span<const transport::MacAddress> groups);
    /// For a link that is down, whose queue would keep the frames however late it comes back.
    std::size_t drop(std::span<rte_mbuf*> frames);
    std::uint64_t unsent() const { return unsent_; }

    /// Keeps all calls out of the driver until resume(), and sets aside the frames that have
    /// arrived.
    void pause() ACQUIRE(link_mutex_, transmit_lock_, receive_lock_);
    void resume() RELEASE(link_mutex_, transmit_lock_, receive_lock_);

    std::uint16_t id() const { return id_; }

private:
    void create_pool(std::size_t buffer_size, unsigned descriptors);
    void keep_mac();
    std::size_t transmit_burst(std::span<rte_mbuf*> frames) REQUIRES(transmit_lock_);

    rte_device* device_ = nullptr;
    std::uint16_t id_ = 0;
    rte_mempool* pool_ = nullptr;
    transport::MacAddress mac_{};
    Vlan vlan_;
    std::atomic<std::size_t> mtu_ = 0;
    std::atomic<std::uint64_t> unsent_ = 0;  ///< frames dropped before the driver
    std::atomic<bool> started_ = false;      ///< is cleared only while no burst can run
    /// Separate from the bursts' locks, because asking a NIC for its link can take milliseconds.
    /// The lock order is link, transmit, receive.
    os::Mutex link_mutex_;
    device::PortLosses driver_losses_ GUARDED_BY(link_mutex_);  ///< as last read
    bool has_lacked_mbufs_ GUARDED_BY(link_mutex_) = false;

    alignas(RTE_CACHE_LINE_SIZE) os::SpinLock transmit_lock_;
    boost::container::static_vector<rte_mbuf*, 64> urgent_ GUARDED_BY(transmit_lock_);

    alignas(RTE_CACHE_LINE_SIZE) os::SpinLock receive_lock_;
    boost::container::static_vector<rte_mbuf*, 512> set_aside_ GUARDED_BY(receive_lock_);
};

}  // namespace softhca::dpdk
