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

/// One step of a ones' complement sum of 16-bit words.
std::uint32_t add_carry(std::uint32_t sum) {
    return (sum & 0xffff) + (sum >> 16);
}

}  // namespace

NetworkHeader NetworkHeader::from(Bytes raw) {
    using namespace layout;
    NetworkHeader header;
    if (starts_lrh(raw[0])) {
        const auto word = load<std::uint64_t>(raw.data());
        header.local = {static_cast<std::uint16_t>(word),
                        static_cast<std::uint16_t>(word >> lrh::destination_shift),
                        static_cast<std::uint8_t>(word >> lrh::service_level_shift & 0xf),
                        static_cast<std::uint8_t>(word >> lrh::lane_shift)};
        raw = raw.subspan(lrh::size);
        header.routing = raw.size() == ipv6::size ? Routing::global : Routing::local;
        if (header.routing == Routing::local) return header;
    } else if (raw.size() > udp::size) {
        header.source_port = load<std::uint16_t>(raw.last(udp::size).data());
    }

    const auto first = load<std::uint64_t>(raw.data());
    if (raw.size() == ipv4::size + udp::size) {
        header.source = IpAddress::from(raw.subspan(ipv4::source_offset, 4));
        header.destination = IpAddress::from(raw.subspan(ipv4::source_offset + 4, 4));
        header.traffic_class = static_cast<std::uint8_t>(first >> 48);
        header.identification = static_cast<std::uint16_t>(first >> 16);
        header.hop_limit = raw[8];
    } else if (raw.size() >= ipv6::size) {
        header.source = IpAddress::from(raw.subspan(ipv6::source_offset, 16));
        header.destination = IpAddress::from(raw.subspan(ipv6::source_offset + 16, 16));
        header.traffic_class = static_cast<std::uint8_t>(first >> 52);
        header.flow_label = first >> 32 & ipv6::flow_label_mask;
        header.hop_limit = static_cast<std::uint8_t>(first);
    }
    return header;
}

Route::Route(const NetworkHeader& header)
    : is_v4_(!header.is_infiniband() && header.destination.is_v4()),
      is_infiniband_(header.is_infiniband()) {
    using namespace layout;
    if (is_infiniband_) {
        lay_out_infiniband(header);
        return;
    }
    header_size_ = (is_v4_ ? ipv4::size : ipv6::size) + udp::size;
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
    ipv4_sum_ = add_carry(add_carry(ipv4_sum_));
}

std::uint8_t* Route::write(std::uint8_t* out, std::size_t length) const {
    using namespace layout;
    if (!is_v4_) [[unlikely]]
        return write_without_ipv4(out, length);
    const auto udp_length = static_cast<std::uint16_t>(udp::size + length);
    const auto ip_length = static_cast<std::uint16_t>(ipv4::size + udp_length);
    const auto checksum = static_cast<std::uint16_t>(~add_carry(ipv4_sum_ + ip_length));
    std::memcpy(out, bytes_.data(), ipv4::size + udp::size);
    store(out + ipv4::length_offset, ip_length);
    store(out + ipv4::checksum_offset, checksum);
    store(out + ipv4::size + udp::length_offset, udp_length);
    return out + ipv4::size + udp::size;
}

std::uint8_t* Route::write_without_ipv4(std::uint8_t* out, std::size_t length) const {
    using namespace layout;
    const auto set = [out](std::size_t offset, std::size_t value) {
        store(out + offset, static_cast<std::uint16_t>(value));
    };
    if (header_size_ == lrh::size) {
        std::memcpy(out, bytes_.data(), lrh::size);
    } else {
        std::memcpy(out, bytes_.data(), bytes_.size());
    }
    if (is_infiniband_) {
        set(lrh::length_offset, (header_size_ + length) / 4);
        if (header_size_ > lrh::size) set(lrh::size + ipv6::length_offset, length);
    } else {
        set(ipv6::length_offset, udp::size + length);
        set(ipv6::size + udp::length_offset, udp::size + length);
    }
    return out + header_size_;
}

void Route::lay_out_infiniband(const NetworkHeader& header) {
    using namespace layout;
    const LocalRoute& local = header.local;
    const bool is_global = header.routing == Routing::global;
    store(bytes_.data(),
          std::uint64_t{local.virtual_lane} << lrh::lane_shift |
              std::uint64_t{local.service_level & 0xfU} << lrh::service_level_shift |
              (is_global ? lrh::grh_follows : lrh::bth_follows) << lrh::next_header_shift |
              std::uint64_t{local.destination} << lrh::destination_shift | local.source);
    header_size_ = lrh::size + (is_global ? ipv6::size : 0);

    std::uint8_t* global = &bytes_[lrh::size];
    const std::uint64_t label = header.flow_label & ipv6::flow_label_mask;
    store(global, std::uint64_t{6} << 60 | std::uint64_t{header.traffic_class} << 52 | label << 32 |
                      grh::bth_follows << 8 | header.hop_limit);
    std::ranges::copy(header.source.bytes, global + ipv6::source_offset);
    std::ranges::copy(header.destination.bytes, global + ipv6::source_offset + 16);
}

bool Route::is_reverse_of(Bytes network_header) const {
    using namespace layout;
    if (is_v4_) {
        return network_header.size() == ipv4::size + udp::size &&
               are_swapped<4>(&bytes_[ipv4::source_offset], &network_header[ipv4::source_offset]);
    }
    // An LRH and a GRH are as long as IPv6 and UDP headers.
    if (is_infiniband_ != starts_lrh(network_header[0])) return false;
    if (is_infiniband_) {  // one end may do without the GRH that the other sends
        return std::memcmp(&bytes_[2], &network_header[6], 2) == 0 &&
               std::memcmp(&bytes_[6], &network_header[2], 2) == 0;
    }
    return network_header.size() == ipv6::size + udp::size &&
           are_swapped<16>(&bytes_[ipv6::source_offset], &network_header[ipv6::source_offset]);
}

}  // namespace softhca::transport
