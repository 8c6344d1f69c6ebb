#include "device/engine/owned_port.hpp"

#include "transport/mad/datagram.hpp"

namespace softhca::device {

bool OwnedPort::admits(const transport::Frame& frame) const {
    return !frame.is_from(adapter.gids[0]) && !frame.is_from(adapter.gids[1]);
}

std::size_t OwnedPort::relay_in(TxPath& tx, std::span<const transport::Frame> frames,
                                std::span<const transport::Bytes> bytes) {
    const std::uint32_t qpn = frames.front().packet.destination_qp;
    std::size_t missed = 0;
    if (qpn == transport::mad::gsi_qp) {
        missed = bytes.size() - std::ranges::count_if(bytes, std::ref(mad_sink));
    } else if (qpn == transport::multicast_qp) {
        for (std::size_t i = 0; i < frames.size(); ++i) {
            const transport::IpAddress group = frames[i].network_header().destination;
            tx.multicast({fabric::Subscriptions::tag_of(group, adapter.guid), adapter.guid},
                         bytes[i]);
        }
    } else {
        const fabric::MemberId member = tx.membership().owner_of(qpn);
        if (member == tx.membership().id()) return bytes.size();
        TxQueue* queue = tx.queue_to({member, Destination::relay_ring}, slot_hint);
        if (queue == nullptr) return bytes.size();
        slot_hint = queue->slot;
        missed = bytes.size() - tx.send(*queue, bytes);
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
