#include "device/engine/owned_port.hpp"

#include "transport/mad/datagram.hpp"

namespace softhca::device {
namespace {

/// Sends copies without their ICRCs, which spares the reader a second check. Returns how many found
/// room.
std::size_t send_as_checked(TxPath& tx, TxQueue& queue, std::span<const transport::Frame> frames) {
    const os::LockGuard lock(queue.lock);
    std::size_t sent = 0;
    for (; sent < frames.size(); ++sent) {
        const transport::Bytes bytes = frames[sent].bytes();
        std::uint8_t* room = queue.link->reserve(bytes.size(), transport::Traffic::data);
        if (room == nullptr) break;
        std::copy_n(bytes.data(), bytes.size(), room);
        transport::omit_icrc({room, bytes.size()});
        queue.link->commit();
    }
    tx.flush(queue);
    return sent;
}

}  // namespace

bool OwnedPort::admits(const transport::Frame& frame) const {
    return !frame.is_from(adapter.gids[0]) && !frame.is_from(adapter.gids[1]);
}

std::size_t OwnedPort::relay_in(TxPath& tx, std::span<const transport::Frame> frames) {
    const std::uint32_t qpn = frames.front().packet.destination_qp;
    std::size_t missed = 0;
    if (qpn == transport::mad::gsi_qp) {
        for (const transport::Frame& frame : frames) missed += mad_sink(frame.bytes()) ? 0 : 1;
    } else if (qpn == transport::multicast_qp) {
        for (const transport::Frame& frame : frames) {
            const transport::IpAddress group = frame.network_header().destination;
            tx.multicast({fabric::Subscriptions::tag_of(group, adapter.guid), adapter.guid},
                         frame.bytes());
        }
    } else {
        const fabric::MemberId member = tx.membership().owner_of(qpn);
        if (member == tx.membership().id()) return frames.size();
        TxQueue* queue = tx.queue_to({member, Destination::relay_ring}, slot_hint);
        if (queue == nullptr) return frames.size();
        slot_hint = queue->slot;
        missed = frames.size() - send_as_checked(tx, *queue, frames);
    }
    if (missed > 0) {
        dropped_frames += missed;
        tx.stats().count(adapter.guid, fabric::Counter::missed, missed);
    }
    return 0;
}

std::size_t OwnedPort::relay_out(TxPath& tx, Receiver& ring) const {
    constexpr std::size_t burst_size = 64;
    const os::LockGuard guard(tx_queue->lock);
    Transmitter& link = *tx_queue->link;
    std::size_t count = 0;
    for (transport::Bytes frame;
         count < burst_size && link.has_room() && ring.receive({&frame, 1}) > 0; ++count)
        copy_to(link, frame);
    ring.release();
    tx.flush(*tx_queue);
    return count;
}

}  // namespace softhca::device
