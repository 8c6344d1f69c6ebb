#include "transport/mad/datagram.hpp"

#include <algorithm>

namespace softhca::transport::mad {

std::vector<std::uint8_t> wrap(const Datagram& datagram, Psn psn) {
    const bool is_for_smi = datagram.destination_qp == smi_qp;
    NetworkHeader header = datagram.header;
    header.local.virtual_lane = is_for_smi ? management_lane : 0;
    const Route route(header);
    const Packet packet{.service = Service::ud,
                        .pkey = datagram.pkey,
                        .destination_qp = datagram.destination_qp,
                        .psn = psn,
                        .qkey = is_for_smi ? 0 : gsi_qkey,
                        .source_qp = datagram.source_qp};

    std::vector<std::uint8_t> frame(frame_size(route, packet, mad_size));
    FrameWriter writer(frame.data(), route, packet, mad_size);
    writer.append(datagram.mad);
    writer.finish();
    return frame;
}

std::optional<Datagram> unwrap(const Frame& frame) {
    const Packet& packet = frame.packet;
    Datagram datagram{frame.network_header(), packet.source_qp, packet.destination_qp, packet.pkey};
    const bool is_for_mad_qp = packet.destination_qp == smi_qp
                                   ? datagram.header.is_infiniband()
                                   : packet.destination_qp == gsi_qp && packet.qkey == gsi_qkey;
    if (packet.service != Service::ud || !is_for_mad_qp || frame.payload.size() != mad_size) {
        return std::nullopt;
    }
    std::ranges::copy(frame.payload, datagram.mad.begin());
    return datagram;
}

}  // namespace softhca::transport::mad
