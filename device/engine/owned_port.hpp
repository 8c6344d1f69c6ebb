#pragma once

#include "device/engine/tx_path.hpp"
#include "device/link/network_port.hpp"
#include "device/port/polling_request.hpp"
#include "os/repeat_filter.hpp"

namespace softhca::device {

/// A network port that this process owns. The owner relays frames between the port and the other
/// processes that use the adapter. A process that has borrowed a socket of a UDP port has one too,
/// without the lock and the listener, since the kernel may hand it frames for other processes.
struct OwnedPort {
    /// Takes a frame for QP 1, or returns false if it has no room.
    using MadSink = std::function<bool(transport::Bytes)>;

    OwnedPort(const fabric::Adapter& its_adapter, os::Descriptor held,
              std::unique_ptr<NetworkPort> opened, MadSink sink)
        : adapter(its_adapter),
          lock(std::move(held)),
          port(std::move(opened)),
          mad_sink(std::move(sink)) {}

    /// Returns false for a frame from the network whose source is one of the adapter's own
    /// addresses.
    /// QPs would take it for a local peer's.
    [[gnu::noinline]] bool admits(const transport::Frame& frame) const;
    /// Forwards received frames, all for one QP that this process does not have. Returns how many
    /// were strays.
    [[gnu::noinline]] std::size_t relay_in(TxPath& tx, std::span<const transport::Frame> frames)
        REQUIRES_SHARED(the_object_lock);
    /// Moves a burst from another process's ring to the port, as far as the port has room.
    [[gnu::noinline]] std::size_t relay_out(TxPath& tx, Receiver& ring) const;
    bool is_borrowed() const { return !lock; }
    bool needs_polling() const { return port->is_poll_mode() && is_polling_requested(lock); }

    fabric::Adapter adapter;
    os::Descriptor lock;  ///< the file lock that proves ownership; released after the port closes
    std::unique_ptr<NetworkPort> port;
    MadSink mad_sink;
    os::Descriptor listener;  ///< where the adapter's other processes offer their rings
    TxQueue* tx_queue = nullptr;
    std::atomic<std::uint64_t> dropped_frames = 0;  ///< of those received

    // The lock of the port's RxQueue guards the rest.
    std::size_t slot_hint = 0;  ///< of the ring that the last frame was relayed to
    /// The addresses that have been warned of. Each is paired with the fabric's newest member, so
    /// that a program which starts later gets the warning too.
    os::RepeatFilter<std::pair<transport::IpAddress, fabric::MemberId>> bad_icrc_sources;
};

}  // namespace softhca::device
