#include "transport/cm/datagram.hpp"

#include <algorithm>

namespace softhca::transport::cm {

std::vector<std::uint8_t> wrap(const Datagram& datagram, Psn psn) {
    const Route route({.source = datagram.source, .destination = datagram.destination});
    Packet packet;
    packet.service = Service::ud;
    packet.opcode = Opcode::send_only;
    packet.destination_qp = gsi_qp;
    packet.psn = psn;
    packet.qkey = gsi_qkey;
    packet.source_qp = gsi_qp;

    std::vector<std::uint8_t> frame(frame_size(route, packet, mad_size));
    FrameWriter writer(frame.data(), route, packet, mad_size);
    writer.append(datagram.mad);
    writer.finish();
    return frame;
}

std::optional<Datagram> unwrap(const Frame& frame) {
    const Packet& packet = frame.packet;
    if (packet.service != Service::ud || packet.destination_qp != gsi_qp ||
        packet.qkey != gsi_qkey || frame.payload.size() != mad_size) {
        return std::nullopt;
    }
    const NetworkHeader network = frame.network_header();
    Datagram datagram{network.source, network.destination};
    std::ranges::copy(frame.payload, datagram.mad.begin());
    return datagram;
}

}  // namespace softhca::transport::cm
