#pragma once

#include <boost/container/static_vector.hpp>
#include <rte_dev.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "device/link/network_port.hpp"
#include "dpdk/ethdev/devargs.hpp"
#include "dpdk/ethdev/vlan.hpp"
#include "os/mutex.hpp"
#include "transport/wire/ethernet.hpp"

namespace softhca::dpdk {

/// A mempool has a cache for each lcore, and none for other threads. Any thread may call a port,
/// but only one at a time transmits and one receives, so each direction borrows an lcore ID. That
/// is safe because the plug-in's copy of DPDK is private. Control calls use no cache.
enum class Lcore : unsigned { transmit = 1, receive = 2, control = LCORE_ID_ANY };

inline void act_as_lcore(Lcore lcore) {
    RTE_PER_LCORE(_lcore_id) = static_cast<unsigned>(lcore);
}

/// A DPDK port with one queue each way, and its mbufs. A subclass opens it for one kind of driver.
/// It is made and destroyed in run_control_path(); bursts come from any thread.
class Ethdev {
public:
    /// How many mbufs its user may keep. They are freed with the pool, and need not be returned
    /// first.
    static constexpr unsigned spare_mbufs = 1536;

    Ethdev(const Ethdev&) = delete;
    Ethdev& operator=(const Ethdev&) = delete;
    virtual ~Ethdev() { close(); }

    const transport::MacAddress& mac() const { return mac_; }
    std::size_t mtu() const { return mtu_.load(std::memory_order_relaxed); }
    const Vlan& vlan() const { return vlan_; }
    virtual int descriptor() const { return -1; }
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
    explicit Ethdev(Vlan vlan) : vlan_(vlan) {}

    /// Finds or makes the device.
    void probe(const Devargs& device);
    /// Sets up the queues, with mbufs that hold any frame and `buffer_size` bytes. The driver is
    /// not told of an MTU above its reported maximum, since virtual drivers carry more than they
    /// report. Those of `receive_offloads` that the driver supports are enabled.
    void configure(std::size_t mtu, std::size_t buffer_size = 0,
                   std::uint64_t receive_offloads = 0);
    /// Throws if the MTU exceeds the driver's reported maximum.
    void require_mtu(std::size_t mtu) const;
    void set_mtu(std::size_t mtu) { mtu_.store(mtu, std::memory_order_relaxed); }
    /// Returns zero or a negative errno.
    int try_start();
    void start();
    void stop();
    void close();

    /// Keeps all calls out of the driver until resume(), and sets aside the frames that have
    /// arrived.
    void pause() ACQUIRE(link_mutex_, transmit_mutex_, receive_mutex_);
    void resume() RELEASE(link_mutex_, transmit_mutex_, receive_mutex_);

    std::uint16_t id() const { return id_; }

private:
    std::size_t driver_mtu() const;
    std::size_t transmit_burst(std::span<rte_mbuf*> frames) REQUIRES(transmit_mutex_);

    rte_device* device_ = nullptr;
    std::uint16_t id_ = 0;
    rte_mempool* pool_ = nullptr;
    transport::MacAddress mac_{};
    Vlan vlan_;
    std::atomic<std::size_t> mtu_ = 0;
    std::atomic<std::uint64_t> unsent_ = 0;  ///< frames dropped before the driver
    bool started_ = false;                   ///< changes only while no burst can run
    /// Separate from the bursts' mutexes, because asking a NIC for its link can take milliseconds.
    /// The lock order is link, transmit, receive.
    os::Mutex link_mutex_;
    device::PortLosses driver_losses_ GUARDED_BY(link_mutex_);  ///< as last read

    alignas(RTE_CACHE_LINE_SIZE) os::Mutex transmit_mutex_;
    boost::container::static_vector<rte_mbuf*, 64> urgent_ GUARDED_BY(transmit_mutex_);

    alignas(RTE_CACHE_LINE_SIZE) os::Mutex receive_mutex_;
    boost::container::static_vector<rte_mbuf*, 512> set_aside_ GUARDED_BY(receive_mutex_);
};

}  // namespace softhca::dpdk
