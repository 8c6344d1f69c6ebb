#pragma once

#include <functional>
#include <map>

#include "device/link/udp/socket_group.hpp"
#include "fabric/membership.hpp"
#include "os/mapping.hpp"
#include "os/poller.hpp"

namespace softhca::device {

/// A keeper's service to the users of a UDP port. It lends each a socket of the port, and has the
/// kernel steer the frames for the user's QPs there. A loan ends when the user hangs up.
/// SocketLoan is the other end.
class SocketLender {
public:
    /// Sends a frame through the port.
    using Send = std::function<void(transport::Bytes)>;

    SocketLender(SocketGroup sockets, const fabric::Membership& membership, std::uint64_t guid,
                 os::Poller& poller, Send send);

    /// The poller has reported `descriptor`, which need not be one of the lender's.
    void handle(int descriptor);
    /// Sends the acknowledgements that the borrowers are delaying, since they may have stopped.
    void send_delayed_acks();
    /// How many messages the kernel has dropped at the sockets that are for lending.
    std::uint64_t missed() const;

private:
    struct Borrower {
        os::Descriptor connection;
        fabric::MemberId member = 0;
        std::size_t socket = 0;  ///< its index in the group; 0 until one is lent
        os::Mapping ack_slot;
    };

    void accept();
    /// Returns false if the borrower has hung up, or is refused.
    bool serve(Borrower& borrower);
    /// Returns 0 if all are lent.
    std::size_t find_free_socket() const;
    void steer() const;
    void send_delayed_ack(const Borrower& borrower) const;

    SocketGroup sockets_;
    const fabric::Membership& membership_;
    os::Poller& poller_;
    Send send_;
    os::Descriptor listener_;
    std::map<int, Borrower> borrowers_;  ///< by connection
    std::size_t highest_lent_ = 0;
};

}  // namespace softhca::device
