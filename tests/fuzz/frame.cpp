// Hands parse_frame each input as it is, and again with all mended that chance would seldom hit.

#include <isa-l/crc.h>

#include <algorithm>
#include <tuple>

#include "tests/fuzz/choices.hpp"
#include "tests/wire/frames.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::transport {
namespace {

std::size_t ip_header_size(Bytes datagram) {
    return datagram[0] >> 4 == 4 ? layout::ipv4::size : layout::ipv6::size;
}

/// The ICRC that a datagram should end with, by other means than the parser's.
std::uint32_t reference_icrc(Bytes datagram) {
    Buffer masked = to_buffer(datagram.first(datagram.size() - icrc_size));
    const std::size_t udp = ip_header_size(datagram);
    if (udp == layout::ipv4::size) {
        masked[1] = masked[8] = masked[10] = masked[11] = 0xff;
    } else {
        masked[0] |= 0x0f;
        masked[1] = masked[2] = masked[3] = masked[7] = 0xff;
    }
    masked[udp + 6] = masked[udp + 7] = masked[udp + layout::udp::size + 4] = 0xff;
    masked.insert(masked.begin(), 8, 0xff);
    return crc32_gzip_refl(0, masked.data(), masked.size());
}

/// Mends the IP and UDP headers and the ICRC, and leaves the transport headers as they are.
Buffer mended(Bytes input) {
    using namespace layout;
    Buffer bytes = to_buffer(input);
    const bool is_v4 = bytes.empty() || (bytes[0] & 0x20) == 0;
    const std::size_t ip_size = is_v4 ? ipv4::size : ipv6::size;
    bytes.resize(std::max(bytes.size(), ip_size + udp::size + bth::size + icrc_size));
    bytes.shrink_to_fit();

    const auto udp_length = static_cast<std::uint16_t>(bytes.size() - ip_size);
    if (is_v4) {
        bytes[0] = 0x45;
        store(&bytes[2], static_cast<std::uint16_t>(bytes.size()));
        store(&bytes[6], ipv4::dont_fragment);
        bytes[9] = udp::protocol;
    } else {
        bytes[0] = 0x60 | (bytes[0] & 0x0f);
        store(&bytes[4], udp_length);
        bytes[6] = udp::protocol;
    }
    store(&bytes[ip_size + 2], roce_port);
    store(&bytes[ip_size + 4], udp_length);
    boost::endian::store_little_u32(&bytes[bytes.size() - icrc_size], reference_icrc(bytes));
    return bytes;
}

auto fields_of(const Packet& packet) {
    return std::tie(packet.service, packet.opcode, packet.solicited, packet.migrated,
                    packet.ack_request, packet.pkey, packet.destination_qp, packet.psn, packet.qkey,
                    packet.source_qp, packet.xrc_srq, packet.immediate, packet.syndrome, packet.msn,
                    packet.remote, packet.operands.swap_or_add, packet.operands.compare,
                    packet.original);
}

bool lies_within(Bytes part, Bytes whole) {
    return part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size();
}

void check_sound_frame(Bytes bytes, const Frame& frame) {
    require(lies_within(frame.network, bytes), "the network headers lie within the input");
    const std::size_t udp_length = layout::load<std::uint16_t>(frame.network.last(4).data());
    const Bytes datagram = bytes.first(ip_header_size(bytes) + udp_length);
    require(lies_within(frame.payload, datagram.first(datagram.size() - icrc_size)),
            "the payload lies within the datagram");
    require(frame.payload.size() <= max_mtu, "no payload is longer than the largest MTU");
    require(
        boost::endian::load_little_u32(datagram.last(icrc_size).data()) == reference_icrc(datagram),
        "a sound frame has the right ICRC");

    const Buffer rewritten = build_frame(frame.network_header(), frame.packet, frame.payload);
    Frame again;
    require(parse_frame(rewritten, again) == Verdict::sound, "what is written parses");
    require(fields_of(again.packet) == fields_of(frame.packet), "the packet survives rewriting");
    require(std::ranges::equal(again.payload, frame.payload), "the payload survives rewriting");
    require(again.network_header() == frame.network_header() && rewritten.size() == datagram.size(),
            "the network headers survive rewriting");
}

Verdict parse_and_check(Bytes bytes) {
    Frame frame;
    const Verdict verdict = parse_frame(bytes, frame);
    if (verdict == Verdict::sound) check_sound_frame(bytes, frame);
    return verdict;
}

}  // namespace

extern "C" int fuzz_frame(const std::uint8_t* data, std::size_t size) {
    parse_and_check({data, size});

    Buffer bytes = mended({data, size});
    const Verdict verdict = parse_and_check(bytes);
    require(verdict == Verdict::sound || verdict == Verdict::malformed,
            "a RoCE frame with the right ICRC is known for one");
    bytes.push_back(0xa5);
    require(parse_and_check(bytes) == verdict, "what follows the datagram does not matter");
    return 0;
}

}  // namespace softhca::transport
