#pragma once

#include <boost/container/static_vector.hpp>
#include <rte_dev.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>

#include "dpdk/ethdev/device_name.hpp"
#include "transport/wire/ethernet.hpp"

namespace softhca::dpdk {

/// A mempool has a cache for each lcore, and none for other threads. Our callers are any threads,
/// but only one at a time on each side of a port, so each side poses as an lcore. Nobody else can
/// see that: the plug-in's copy of DPDK is private.
enum class Side : unsigned { transmit = 1, receive = 2 };

inline void enter(Side side) {
    RTE_PER_LCORE(_lcore_id) = static_cast<unsigned>(side);
}

/// A DPDK port with one queue each way, and its mbufs. A subclass opens it for one kind of driver.
/// It is made and destroyed in run_control_path(); bursts come from any thread.
class Ethdev {
public:
    /// How many mbufs its user may keep. They all go with the pool, and need not be freed first.
    static constexpr unsigned spare_mbufs = 1536;

    Ethdev(const Ethdev&) = delete;
    Ethdev& operator=(const Ethdev&) = delete;
    virtual ~Ethdev() { close(); }

    const transport::MacAddress& mac() const { return mac_; }
    std::size_t mtu() const { return mtu_; }
    virtual int descriptor() const { return -1; }
    bool link_is_up();

    rte_mbuf* allocate() { return rte_pktmbuf_alloc(pool_); }

    /// Returns how many of the frames it took. The others are still the caller's.
    virtual std::size_t transmit(std::span<rte_mbuf*> frames);
    /// Sends a copy of a small frame now, or else ahead of the next burst.
    void transmit_first(transport::Bytes frame);

    virtual std::size_t receive(std::span<rte_mbuf*> frames);

protected:
    Ethdev() = default;

    /// Finds or makes the device.
    void probe(const DeviceName& device);
    /// Sets up the queues, with mbufs that hold any frame and `buffer_size` bytes. The driver is
    /// not told of an MTU above what it admits to, since the virtual ones carry more than they
    /// admit.
    void configure(std::size_t mtu, std::size_t buffer_size = 0);
    /// The largest MTU that the driver admits to.
    std::size_t driver_mtu() const;
    /// Returns zero or a negative errno.
    int try_start();
    void start();
    void stop();
    void close();

    /// Keeps bursts out of the driver until resume(), and sets aside the frames that have arrived.
    void pause();
    void resume();

    std::uint16_t id() const { return id_; }

private:
    std::size_t transmit_burst(std::span<rte_mbuf*> frames);

    rte_device* device_ = nullptr;
    std::uint16_t id_ = 0;
    rte_mempool* pool_ = nullptr;
    transport::MacAddress mac_{};
    std::size_t mtu_ = 0;
    bool started_ = false;  ///< changes only while no burst can run

    alignas(RTE_CACHE_LINE_SIZE) std::mutex transmit_mutex_;
    boost::container::static_vector<rte_mbuf*, 16> urgent_;

    alignas(RTE_CACHE_LINE_SIZE) std::mutex receive_mutex_;
    boost::container::static_vector<rte_mbuf*, 512> set_aside_;
};

}  // namespace softhca::dpdk
