// A CRC is linear. Flipping bits in the nth 32-bit word before the ICRC flips the ICRC by those
// bits times x^(32 n), modulo the generator, whatever else the frame holds. And x has an inverse,
// so a difference in the ICRC can be traced back to any one word.
#include "transport/wire/reframe.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "transport/wire/ecn.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::transport {
namespace {

/// A polynomial modulo the generator, with its highest power in the lowest bit.
using Residue = std::uint32_t;
constexpr Residue residue_one = 1U << 31;
constexpr Residue x_to_the_32 = 0xedb88320;

constexpr Residue times_x(Residue value) {
    return value >> 1 ^ (-(value & 1) & x_to_the_32);
}

constexpr Residue over_x(Residue value) {
    return (value & residue_one) != 0 ? (value ^ x_to_the_32) << 1 | 1 : value << 1;
}

Residue product(Residue left, Residue right) {
#ifdef __x86_64__
    if (best_crc_kernel() != CrcKernel::table) return clmul::product(left, right);
#endif
    Residue sum = 0;
    for (; left != 0; left <<= 1, right = times_x(right)) sum ^= -(left >> 31) & right;
    return sum;
}

/// Entry n is the result of 32 n steps.
template <Residue (*step)(Residue)>
constexpr auto word_powers = [] {
    std::array<Residue, max_frame_size / 4> powers{};
    Residue power = residue_one;
    for (Residue& entry : powers) {
        entry = power;
        for (int bit = 0; bit < 32; ++bit) power = step(power);
    }
    return powers;
}();

/// The identification, followed by the flags and the fragment offset.
constexpr std::size_t identification_offset = 4;
constexpr std::size_t ipv4_checksum_offset = 10;

std::size_t words_before_icrc(Bytes frame, std::size_t offset) {
    return (frame.size() - icrc_size - offset) / 4;
}

/// The field is the first half of the word that begins `distance` bytes before the payload.
void flip_field(MutableBytes udp_payload, std::size_t distance, std::uint16_t bits) {
    using namespace boost::endian;
    if (bits == 0) return;
    std::uint8_t* icrc = udp_payload.last(icrc_size).data();
    const Residue shift = word_powers<times_x>[(distance + udp_payload.size() - icrc_size) / 4];
    store_little_u32(icrc, load_little_u32(icrc) ^ product(shift, endian_reverse(bits)));
}

void set_ipv4_checksum(std::uint8_t* header) {
    using namespace layout;
    std::uint32_t sum = 0;
    for (std::size_t i = 0; i < ipv4::size; i += 2) {
        if (i != ipv4_checksum_offset) sum += load<std::uint16_t>(header + i);
    }
    sum = (sum & 0xffff) + (sum >> 16);
    store(header + ipv4_checksum_offset, static_cast<std::uint16_t>(~(sum + (sum >> 16))));
}

/// Fills the body of an IPv4 frame whose headers are in place, and returns by how much the ICRC
/// that came with it differs from the one that those headers call for.
Residue copy_and_compare(Bytes body, std::uint8_t* frame) {
    using namespace layout;
    Icrc icrc;
    const auto add = [&icrc]<typename Word>(const std::uint8_t* at, Word variant) {
        icrc.add_word(boost::endian::native_to_big(load<Word>(at) | variant));
    };
    add(frame, ipv4::first_variant);
    add(frame + 8, ipv4::second_variant);
    add(frame + 16, std::uint32_t{0});
    add(frame + ipv4::size, udp::variant);
    add(body.data(), bth::variant);

    constexpr std::size_t word = sizeof bth::variant;
    const std::size_t covered = body.size() - icrc_size;
    std::uint8_t* out = frame + ipv4::size + udp::size;
    std::memcpy(out, body.data(), word);
    icrc.add(body.subspan(word, covered - word), out + word);
    std::memcpy(out + covered, &body[covered], icrc_size);
    return icrc.value() ^ boost::endian::load_little_u32(&body[covered]);
}

/// Returns false if no identification explains the difference.
bool recover_identification(MutableBytes frame, Residue difference) {
    using namespace layout;
    const Residue shift = word_powers<over_x>[words_before_icrc(frame, identification_offset)];
    const std::uint32_t change = boost::endian::endian_reverse(product(difference, shift));
    if ((change & 0xffff & ~ipv4::dont_fragment) != 0) return false;
    store(&frame[identification_offset], change ^ ipv4::dont_fragment);
    return true;
}

/// Leaves the checksums zero, and guesses identification 0 with DF.
std::size_t write_network_header(const NetworkHeader& header, std::size_t payload_size,
                                 std::uint8_t* out) {
    using namespace layout;
    const std::uint64_t traffic_class = header.traffic_class;
    const std::uint64_t hop_limit = header.hop_limit;
    const std::uint64_t protocol = udp::protocol;
    const std::uint64_t udp_length = udp::size + payload_size;
    const bool is_v4 = header.destination.is_v4();
    if (is_v4) {
        const auto number = [](const IpAddress& ip) { return load<std::uint32_t>(&ip.bytes[12]); };
        store(out, std::uint64_t{0x45} << 56 | traffic_class << 48 |
                       (ipv4::size + udp_length) << 32 | ipv4::dont_fragment);
        store(out + 8, hop_limit << 56 | protocol << 48 | number(header.source));
        store(out + 16, number(header.destination));
    } else {
        const std::uint64_t label = header.flow_label & ipv6::flow_label_mask;
        store(out, std::uint64_t{6} << 60 | traffic_class << 52 | label << 32 | udp_length << 16 |
                       protocol << 8 | hop_limit);
        std::ranges::copy(header.source.bytes, out + ipv6::source_offset);
        std::ranges::copy(header.destination.bytes, out + ipv6::source_offset + 16);
    }
    const std::size_t ip_size = is_v4 ? ipv4::size : ipv6::size;
    store(out + ip_size, std::uint64_t{header.source_port} << 48 | std::uint64_t{roce_port} << 32 |
                             udp_length << 16);
    return ip_size + udp::size;
}

}  // namespace

void flip_identification(MutableBytes udp_payload, std::uint16_t bits) {
    flip_field(udp_payload, layout::ipv4::size + layout::udp::size - identification_offset, bits);
}

void flip_source_port(MutableBytes udp_payload, std::uint16_t bits) {
    flip_field(udp_payload, layout::udp::size, bits);
}

bool mark_congested(MutableBytes frame) {
    if (ecn_of(frame) == Ecn::incapable) return false;
    const bool is_v4 = frame[0] >> 4 == 4;
    frame[1] |= is_v4 ? 0x03 : 0x30;
    if (is_v4) set_ipv4_checksum(frame.data());
    return true;
}

RebuiltFrame rebuild_frame(const NetworkHeader& header, Bytes udp_payload, std::uint8_t* out) {
    using namespace layout;
    const std::size_t header_size = write_network_header(header, udp_payload.size(), out);
    const bool is_v4 = header_size == ipv4::size + udp::size;
    const Bytes body =
        udp_payload.first(std::min(udp_payload.size(), max_frame_size - header_size));
    const MutableBytes frame(out, header_size + body.size());

    bool is_icrc_checked = false;
    if (is_v4 && body.size() >= bth::size + icrc_size && body.size() % 4 == 0) {
        const Residue difference = copy_and_compare(body, out);
        is_icrc_checked = difference == 0 || recover_identification(frame, difference);
    } else {
        std::copy_n(body.data(), body.size(), out + header_size);
    }
    if (is_v4) set_ipv4_checksum(out);
    return {frame, is_icrc_checked};
}

}  // namespace softhca::transport
