#include "transport/wire/network_header.hpp"

#include <algorithm>
#include <cstring>

#include "transport/wire/layout.hpp"

namespace softhca::transport {
namespace {

/// Whether two pairs of source and destination address are each other's mirror image.
template <std::size_t size>
bool are_swapped(const std::uint8_t* ours, const std::uint8_t* theirs) {
    return std::memcmp(ours, theirs + size, size) == 0 &&
           std::memcmp(ours + size, theirs, size) == 0;
}

}  // namespace

NetworkHeader NetworkHeader::from(Bytes raw) {
    using namespace layout;
    const auto first = load<std::uint64_t>(raw.data());
    NetworkHeader header;
    header.source_port = load<std::uint16_t>(raw.last(udp::size).data());
    if (raw.size() == ipv4::size + udp::size) {
        header.source = IpAddress::from(raw.subspan(ipv4::source_offset, 4));
        header.destination = IpAddress::from(raw.subspan(ipv4::source_offset + 4, 4));
        header.traffic_class = static_cast<std::uint8_t>(first >> 48);
        header.identification = static_cast<std::uint16_t>(first >> 16);
        header.hop_limit = raw[8];
    } else {
        header.source = IpAddress::from(raw.subspan(ipv6::source_offset, 16));
        header.destination = IpAddress::from(raw.subspan(ipv6::source_offset + 16, 16));
        header.traffic_class = static_cast<std::uint8_t>(first >> 52);
        header.flow_label = first >> 32 & ipv6::flow_label_mask;
        header.hop_limit = static_cast<std::uint8_t>(first);
    }
    return header;
}

Route::Route(const NetworkHeader& header) : is_v4_(header.destination.is_v4()) {
    using namespace layout;
    std::uint8_t* at = bytes_.data();
    const auto put = [&at]<typename Word>(Word word) {
        store(at, word);
        at += sizeof word;
    };
    const std::uint32_t traffic_class = header.traffic_class;
    if (is_v4_) {
        put(0x45U << 24 | traffic_class << 16);
        put(header.identification);
        put(ipv4::dont_fragment);
        put(header.hop_limit);
        put(udp::protocol);
        put(std::uint16_t{0});
    } else {
        put(6U << 28 | traffic_class << 20 | (header.flow_label & ipv6::flow_label_mask));
        put(std::uint16_t{0});
        put(udp::protocol);
        put(header.hop_limit);
    }
    const std::size_t address_size = is_v4_ ? 4 : 16;
    at = std::ranges::copy(Bytes(header.source.bytes).last(address_size), at).out;
    at = std::ranges::copy(Bytes(header.destination.bytes).last(address_size), at).out;
    put(header.source_port);
    put(roce_port);

    for (std::size_t i = 0; i < ipv4::size; i += 2) ipv4_sum_ += load<std::uint16_t>(&bytes_[i]);
}

bool Route::is_reverse_of(Bytes network_header) const {
    using namespace layout;
    if (network_header.size() != header_size()) return false;
    return is_v4_
               ? are_swapped<4>(&bytes_[ipv4::source_offset], &network_header[ipv4::source_offset])
               : are_swapped<16>(&bytes_[ipv6::source_offset],
                                 &network_header[ipv6::source_offset]);
}

}  // namespace softhca::transport
