#pragma once

#include <span>
#include <string>
#include <vector>

#include "os/log.hpp"
#include "transport/frame_sink.hpp"
#include "transport/wire/ip_address.hpp"

namespace softhca::device {

/// What a port has lost since it was opened.
struct PortLosses {
    std::uint64_t missed = 0;  ///< incoming frames for which the kernel or the NIC had no room
    std::uint64_t unsent = 0;  ///< committed frames that did not leave
    std::uint64_t link_downs =
        0;  ///< times that the link lost its carrier, if the driver counts them
};

/// A UDP or DPDK port. One thread may transmit while another receives, and a third makes the
/// remaining calls. Only opening and join() throw.
class NetworkPort : public transport::FrameSink {
public:
    virtual ~NetworkPort() = default;

    /// Sends the committed frames. Returns false if some are still waiting, for room on the wire or
    /// for a neighbour's address; it must then be called again soon.
    virtual bool flush() = 0;

    /// Fetches a burst of frames (IP datagrams), which stay valid until the next call.
    virtual std::size_t receive(std::span<transport::Bytes> frames) = 0;
    /// Whether it has already found all the ICRCs of the last burst to be right.
    virtual bool has_checked_icrcs() const { return false; }

    /// Becomes readable when a frame arrives after enable_interrupt(). It is -1 if the port can
    /// only be polled.
    virtual int descriptor() const = 0;
    /// Any thread may call these. The second follows each time that the descriptor was readable.
    virtual void enable_interrupt() {}
    virtual void acknowledge_interrupt() {}
    /// Whether its owner should poll it without sleeping while a QP is connected through it.
    virtual bool is_poll_mode() const { return false; }

    /// Whether each flush and each poll takes a system call.
    virtual bool makes_system_calls() const { return false; }

    /// The largest IP datagram that the link carries.
    virtual std::size_t mtu() const = 0;
    /// Asks the link for its state, and brings mtu() up to date. Called a few times a second.
    virtual bool is_up() { return true; }
    /// Called as often as is_up().
    virtual PortLosses losses() = 0;

    /// Starts and stops receiving a multicast group's frames. For each group, the two alternate.
    virtual void join(const transport::IpAddress& /*group*/) {}
    virtual void leave(const transport::IpAddress& /*group*/) {}
};

struct PortOptions {
    std::string device;         ///< a PCI address or a vdev string
    std::string eal_arguments;  ///< extra ones, separated by spaces
    std::vector<transport::IpAddress> addresses;
    std::uint8_t prefix_length = 0;  ///< of the last address; 0 if none was given
    os::Verbosity verbosity = os::Verbosity::normal;
};

/// What a link's plug-in exports as `softhca_open_port`. On failure it returns null and sets `why`.
using OpenPort = NetworkPort*(const PortOptions& options, std::string& why);

}  // namespace softhca::device
