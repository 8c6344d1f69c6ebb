#pragma once

#include <memory>

#include "device/clock.hpp"
#include "device/link/network_port.hpp"
#include "fabric/membership.hpp"
#include "os/mapping.hpp"

namespace softhca::device {

/// A process's connection to the SocketLender of a UDP port. Destruction only closes descriptors,
/// so a forked child may destroy its copy.
class SocketLoan {
public:
    /// What the keeper's first answer brings.
    struct Grant {
        std::unique_ptr<NetworkPort> port;
        os::Mapping ack_slot;
    };

    /// Throws os::Error if no keeper listens.
    SocketLoan(const fabric::Membership& membership, const fabric::Adapter& adapter, Clock clock);

    /// Is readable when the keeper has answered or hung up.
    int descriptor() const { return connection_.get(); }

    /// Asks for a socket if the process has none, and for the frames of all its QP numbers.
    void request();
    bool is_answered() const { return unanswered_ == 0; }
    /// Reads the answers so far, and fills `grant` if they bring the socket. Returns false if the
    /// loan is over, because the keeper has gone or has no socket to lend.
    bool receive(Grant& grant);

private:
    fabric::MemberId member_;
    transport::IpAddress address_;
    Clock clock_;
    os::Descriptor connection_;
    os::Descriptor ack_memory_;  ///< until the socket has come
    std::size_t unanswered_ = 0;
};

}  // namespace softhca::device
