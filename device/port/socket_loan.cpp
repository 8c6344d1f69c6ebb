#include "device/port/socket_loan.hpp"

#include "device/link/udp/udp_port.hpp"
#include "device/port/delayed_ack.hpp"
#include "fabric/ipc/port_protocol.hpp"

namespace softhca::device {

SocketLoan::SocketLoan(const fabric::Membership& membership, const fabric::Adapter& adapter,
                       Clock clock)
    : member_(membership.id()),
      address_(adapter.gids[1]),
      clock_(clock),
      connection_(membership.connect_to(fabric::lender_socket_name(adapter.guid))),
      ack_memory_(os::create_shared_memory("softhca-ack", sizeof(AckSlot))) {
    if (!connection_) throw os::Error(ECONNREFUSED, "the port's keeper has gone");
}

void SocketLoan::request() {
    const os::Transfer outcome = fabric::DaemonMessage::send(
        connection_.get(), fabric::protocol::BorrowSocket{member_}, ack_memory_.get());
    if (outcome == os::Transfer::done) ++unanswered_;
}

bool SocketLoan::receive(Grant& grant) {
    for (fabric::DaemonMessage message;; --unanswered_) {
        const os::Transfer outcome = message.receive(connection_.get());
        if (outcome != os::Transfer::done) return outcome == os::Transfer::would_block;
        if (!ack_memory_) continue;

        const auto reply = message.as<fabric::protocol::SocketLent>();
        os::Descriptor socket = message.take_attachment();
        if (!reply || !socket) return false;  // the process had no descriptor free
        grant = {borrow_udp_port({address_, reply->interface}, std::move(socket), clock_),
                 os::Mapping(ack_memory_, sizeof(AckSlot))};
        ack_memory_ = {};
    }
}

}  // namespace softhca::device
