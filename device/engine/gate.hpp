#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "device/engine/outputs.hpp"
#include "device/link/network_port.hpp"
#include "os/repeat_filter.hpp"

namespace softhca::device {

/// A port that this process owns, and where the adapter's other users bring their frames to it.
struct Gate {
    using Taker = std::function<bool(transport::Bytes)>;

    Gate(const Adapter& of, os::Descriptor proof, std::unique_ptr<Port> opened, Taker taker)
        : adapter(of),
          lock(std::move(proof)),
          port(std::move(opened)),
          take_management(std::move(taker)) {}

    Adapter adapter;
    os::Descriptor lock;  ///< the proof of ownership, which outlasts the port
    std::unique_ptr<Port> port;
    Taker take_management;    ///< takes a frame for QP 1, or returns false
    os::Descriptor listener;  ///< for their rings
    Outlet* outlet = nullptr;
    std::size_t slot_hint = 0;                      ///< of the ring that was last forwarded to
    std::atomic<std::uint64_t> dropped_frames = 0;  ///< of those that came in
    /// Each with the fabric's newest member, so that a program which starts later is told too.
    /// The lock of the port's inlet guards it.
    Recent<std::pair<transport::IpAddress, MemberId>> bad_icrc_sources;
};

}  // namespace softhca::device
