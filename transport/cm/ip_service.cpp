#include "transport/cm/ip_service.hpp"

#include <algorithm>

#include "transport/wire/layout.hpp"

namespace softhca::transport::cm {
namespace {

// The header has a version, the IP version, the source port, and then two address fields of 16
// bytes. An IPv4 address is at the end of its field, after zeros.
constexpr std::size_t source_end = 20;
constexpr std::size_t destination_end = 36;

}  // namespace

std::optional<ServicePort> ServicePort::from(std::uint64_t service_id) {
    using enum PortSpace;
    for (const PortSpace space : {tcp, udp, ib, ipoib}) {
        const ServicePort candidate{space, static_cast<std::uint16_t>(service_id)};
        if (candidate.service_id() == service_id) return candidate;
    }
    return std::nullopt;
}

std::optional<IpHeader> IpHeader::parse(Bytes private_data) {
    if (private_data.size() < size || private_data[0] != 0) return std::nullopt;
    const int ip_version = private_data[1] >> 4;
    if (ip_version != 4 && ip_version != 6) return std::nullopt;
    const auto address = [&](std::size_t end) {
        return IpAddress::from(private_data.first(end).last(ip_version == 4 ? 4 : 16));
    };
    const IpHeader header{address(source_end), address(destination_end),
                          layout::load<std::uint16_t>(&private_data[2])};
    // An IPv6 field may hold ::ffff:a.b.c.d, which is an IPv4 address.
    if (header.source.is_v4() != header.destination.is_v4()) return std::nullopt;
    return header;
}

void IpHeader::write(std::uint8_t* out) const {
    std::fill_n(out, size, 0);
    out[1] = destination.is_v4() ? 0x40 : 0x60;
    layout::store(out + 2, source_port);
    std::ranges::copy_backward(source.raw(), out + source_end);
    std::ranges::copy_backward(destination.raw(), out + destination_end);
}

}  // namespace softhca::transport::cm
