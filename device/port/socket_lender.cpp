#include "device/port/socket_lender.hpp"

#include <algorithm>
#include <vector>

#include "device/port/delayed_ack.hpp"
#include "fabric/ipc/port_protocol.hpp"
#include "os/log.hpp"

namespace softhca::device {

SocketLender::SocketLender(SocketGroup sockets, const fabric::Membership& membership,
                           std::uint64_t guid, os::Poller& poller, Send send)
    : sockets_(std::move(sockets)),
      membership_(membership),
      poller_(poller),
      send_(std::move(send)),
      listener_(os::listen_in(membership.folder().state(), fabric::lender_socket_name(guid))) {
    poller_.watch(listener_.get());
}

void SocketLender::handle(int descriptor) {
    if (descriptor == listener_.get()) return accept();
    const auto found = borrowers_.find(descriptor);
    if (found == borrowers_.end() || serve(found->second)) return;
    send_delayed_ack(found->second);
    poller_.forget(descriptor);
    borrowers_.erase(found);
    steer();
}

void SocketLender::accept() try {
    while (os::Descriptor connection = os::accept_from(listener_)) {
        const int number = connection.get();
        poller_.watch(number);
        borrowers_[number].connection = std::move(connection);
    }
} catch (const os::Error&) {
    os::refuse_waiting(listener_);  // their frames are relayed instead
}

bool SocketLender::serve(Borrower& borrower) try {
    fabric::DaemonMessage message;
    const os::Transfer outcome = message.receive(borrower.connection.get());
    if (outcome != os::Transfer::done) return outcome == os::Transfer::would_block;
    const auto request = message.as<fabric::protocol::BorrowSocket>();
    if (!request) return false;

    int attachment = -1;
    if (borrower.socket == 0) {
        const os::Descriptor memory = message.take_attachment();
        const std::size_t index = find_free_socket();
        if (index == 0 || !os::is_shared_memory(memory, sizeof(AckSlot))) return false;
        borrower.ack_slot = os::Mapping(memory, sizeof(AckSlot));
        borrower.member = request->member;
        borrower.socket = index;
        highest_lent_ = std::max(highest_lent_, index);
        sockets_.discard_input(index);  // what its last borrower has left unread
        attachment = sockets_[index].get();
    }
    steer();
    const fabric::protocol::SocketLent reply{sockets_.local().interface};
    return fabric::DaemonMessage::send(borrower.connection.get(), reply, attachment) ==
           os::Transfer::done;
} catch (const os::Error& error) {
    os::warn_of("softhca: a process's frames have to pass through the keeper: ", error);
    return false;
}

std::size_t SocketLender::find_free_socket() const {
    for (std::size_t index = 1; index < SocketGroup::size && sockets_[index]; ++index) {
        const auto has_it = [index](const auto& entry) { return entry.second.socket == index; };
        if (std::ranges::none_of(borrowers_, has_it)) return index;
    }
    return 0;
}

void SocketLender::steer() const {
    if (highest_lent_ == 0) return;
    std::map<fabric::MemberId, std::size_t> socket_of;
    for (const auto& [connection, borrower] : borrowers_) {
        if (borrower.socket != 0) socket_of[borrower.member] = borrower.socket;
    }
    std::vector<SocketGroup::Rule> rules;
    for (std::uint32_t block = 0; block < fabric::qp_block_count; ++block) {
        const fabric::MemberId owner = membership_.owner_of(block * fabric::qp_block_size);
        if (owner != 0 && socket_of.contains(owner)) rules.push_back({block, socket_of[owner]});
    }
    sockets_.steer(rules);
}

void SocketLender::send_delayed_acks() {
    for (const auto& [connection, borrower] : borrowers_) send_delayed_ack(borrower);
}

void SocketLender::send_delayed_ack(const Borrower& borrower) const {
    if (borrower.socket == 0) return;
    AckSlot::Frame copy;
    const transport::Bytes frame = borrower.ack_slot.as<AckSlot>()->take(copy);
    if (!frame.empty()) send_(frame);
}

std::uint64_t SocketLender::missed() const {
    std::uint64_t all = 0;
    for (std::size_t index = 1; index <= highest_lent_; ++index)
        all += drops_at(sockets_[index].get());
    return all;
}

}  // namespace softhca::device
