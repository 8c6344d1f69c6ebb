#pragma once

#include <cstdint>
#include <span>

#include "dpdk/ethdev/vlan.hpp"
#include "os/descriptor.hpp"
#include "transport/wire/ip_address.hpp"

namespace softhca::dpdk {

/// The XDP program of an af_xdp port. It redirects the RoCE frames for the port's addresses to the
/// port's socket, and leaves all others to the kernel. The driver's own program would take every
/// frame from the kernel, and would stay on the interface if the process were killed.
class XdpProgram {
public:
    /// Attaches the program, for as long as this object or its process lives. Frames longer
    /// than `longest_frame` go to the kernel too, since the socket would drop them unseen.
    XdpProgram(unsigned interface, std::uint32_t queue,
               std::span<const transport::IpAddress> addresses, Vlan vlan,
               std::size_t longest_frame);
    ~XdpProgram();

    /// Whether the kernel runs it, because the NIC's driver cannot.
    bool is_generic() const { return is_generic_; }
    /// Until this call, and on the other queues, all frames go to the kernel.
    void redirect_to(int socket) const;

private:
    std::uint32_t queue_;
    os::Descriptor sockets_;  ///< a map from queues to sockets
    os::Descriptor link_;
    bool is_generic_ = false;
};

}  // namespace softhca::dpdk
