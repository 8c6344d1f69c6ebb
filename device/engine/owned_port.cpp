#include "device/engine/owned_port.hpp"

#include <algorithm>

#include "transport/mad/datagram.hpp"

namespace softhca::device {

bool Relay::admits(const Gate& gate, const transport::Frame& frame) {
    return !frame.is_from(gate.adapter.gids[0]) && !frame.is_from(gate.adapter.gids[1]);
}

std::size_t Relay::inward(Gate& gate, std::span<const transport::Frame> frames,
                          std::span<const transport::Bytes> bytes) {
    const std::uint32_t qpn = frames.front().packet.destination_qp;
    if (qpn == transport::mad::gsi_qp) {
        count_missed(gate,
                     bytes.size() - std::ranges::count_if(bytes, std::ref(gate.take_management)));
        return 0;
    }
    if (qpn == transport::multicast_qp) {
        const std::uint64_t guid = gate.adapter.guid;
        for (std::size_t i = 0; i < frames.size(); ++i) {
            const transport::IpAddress group = frames[i].network_header().destination;
            outputs_.multicast({Subscriptions::tag_of(group, guid), guid}, bytes[i]);
        }
        return 0;
    }

    const MemberId member = outputs_.owner_of(qpn);
    Outlet* outlet = member != outputs_.self()
                         ? outputs_.reach({member, Destination::relay_lane}, gate.slot_hint)
                         : nullptr;
    if (outlet == nullptr) return bytes.size();
    gate.slot_hint = outlet->slot;
    count_missed(gate, bytes.size() - outputs_.send(*outlet, bytes));
    return 0;
}

void Relay::count_missed(Gate& gate, std::size_t frames) {
    if (frames == 0) return;
    gate.dropped_frames += frames;
    outputs_.count_missed(gate.adapter.guid, frames);
}

std::size_t Relay::outward(Receiver& ring, const Gate& gate) {
    constexpr std::size_t burst_size = 64;
    Outlet& outlet = *gate.outlet;
    const std::lock_guard lock(outlet.lock);
    std::size_t count = 0;
    for (transport::Bytes frame;
         count < burst_size && outlet.link->has_room() && ring.receive({&frame, 1}) > 0; ++count) {
        copy_to(*outlet.link, frame);
    }
    ring.release();
    outputs_.flush(outlet);
    return count;
}

}  // namespace softhca::device
