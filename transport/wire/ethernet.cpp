#include "transport/wire/ethernet.hpp"

#include <cstring>

namespace softhca::transport {

MacAddress multicast_mac(const IpAddress& group) {
    const Bytes low = Bytes(group.bytes).last(4);
    if (!group.is_v4()) return {0x33, 0x33, low[0], low[1], low[2], low[3]};
    return {0x01, 0x00, 0x5e, static_cast<std::uint8_t>(low[1] & 0x7f), low[2], low[3]};
}

void EthernetHeader::write(std::uint8_t* out) const {
    std::memcpy(&out[0], destination.data(), destination.size());
    std::memcpy(&out[6], source.data(), source.size());
    out[12] = static_cast<std::uint8_t>(static_cast<unsigned>(type) >> 8);
    out[13] = static_cast<std::uint8_t>(type);
}

std::array<std::uint8_t, EthernetHeader::size> EthernetHeader::bytes() const {
    std::array<std::uint8_t, size> out{};
    write(out.data());
    return out;
}

}  // namespace softhca::transport
