#include <cstring>

#include "transport/wire/frame.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::transport {

Icrc icrc_of(Bytes start, std::size_t network_size) {
    using namespace layout;
    const auto word = [&](std::size_t offset, std::uint64_t variant = 0) {
        return boost::endian::native_to_big(load<std::uint64_t>(&start[offset]) | variant);
    };
    const auto add_ipv6_header = [&](Icrc& icrc, std::size_t offset) {
        icrc.add_word(word(offset, ipv6::variant));
        for (std::size_t at = offset + ipv6::source_offset; at < offset + ipv6::size; at += 16)
            icrc.add_words(word(at), word(at + 8));
    };
    const std::uint64_t start_of_bth = word(network_size, bth::variant);

    Icrc icrc;
    if (network_size == ipv4::size + udp::size) {
        icrc.add_words(word(0, ipv4::first_variant), word(8, ipv4::second_variant));
        icrc.add_word(boost::endian::native_to_big(load<std::uint32_t>(&start[16])));
        icrc.add_words(word(ipv4::size, udp::variant), start_of_bth);
    } else if (network_size == lrh::size) {
        icrc.restart_with(word(0, lrh::variant));
        icrc.add_word(start_of_bth);
    } else if (starts_lrh(start[0])) {
        add_ipv6_header(icrc, lrh::size);
        icrc.add_word(start_of_bth);
    } else {
        add_ipv6_header(icrc, 0);
        icrc.add_words(word(ipv6::size, udp::variant), start_of_bth);
    }
    icrc.add(start.subspan(network_size + sizeof start_of_bth));
    return icrc;
}

void restore_icrc(MutableBytes frame, std::size_t network_size) {
    std::uint8_t* field = frame.last(icrc_size).data();
    if (boost::endian::load_little_u32(field) != 0) return;
    const Icrc icrc = icrc_of(frame.first(frame.size() - icrc_size), network_size);
    boost::endian::store_little_u32(field, icrc.value());
}

void omit_icrc(MutableBytes frame) {
    boost::endian::store_little_u32(frame.last(icrc_size).data(), 0);
}

}  // namespace softhca::transport
