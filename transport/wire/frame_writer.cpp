#include <cstring>

#include "transport/wire/frame.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::transport {
namespace {

/// Takes header words from registers to the frame and to the ICRC. Headers assembled in memory
/// would have to be loaded again, and such a load can wait behind stores to another core's lines.
struct HeaderWriter {
    std::uint8_t* at;
    Icrc icrc;

    template <typename Integer>
    [[gnu::always_inline]] void put(Integer word, Integer variant = 0) {
        const Integer wire = boost::endian::native_to_big(word);
        std::memcpy(at, &wire, sizeof wire);
        at += sizeof wire;
        icrc.add_word(wire | boost::endian::native_to_big(variant));
    }

    struct Word {
        std::uint64_t value;
        std::uint64_t variant = 0;
    };
    [[gnu::always_inline]] void put_two(Word first, Word second) {
        using boost::endian::native_to_big;
        layout::store(at, first.value);
        layout::store(at + 8, second.value);
        at += 16;
        icrc.add_words(native_to_big(first.value) | native_to_big(first.variant),
                       native_to_big(second.value) | native_to_big(second.variant));
    }

    /// These return the UDP header, which goes with the start of the BTH. `laid_out` and `sum` come
    /// from a Route.
    [[gnu::always_inline]] std::uint64_t put_ipv4(const std::uint8_t* laid_out, std::uint64_t sum,
                                                  std::uint64_t udp_length) {
        using namespace layout;
        const std::uint64_t length = ipv4::size + udp_length;
        sum += length;
        sum = (sum & 0xffff) + (sum >> 16);
        const std::uint64_t checksum = ~(sum + (sum >> 16)) & 0xffff;
        put_two({load<std::uint64_t>(laid_out) | length << 32, ipv4::first_variant},
                {load<std::uint64_t>(laid_out + 8) | checksum << 32, ipv4::second_variant});
        put(load<std::uint32_t>(laid_out + 16));
        return load<std::uint64_t>(laid_out + ipv4::size) | udp_length << 16;
    }

    [[gnu::always_inline]] std::uint64_t put_ipv6(const std::uint8_t* laid_out,
                                                  std::uint64_t udp_length) {
        put_ipv6_header(laid_out, udp_length);
        return layout::load<std::uint64_t>(laid_out + layout::ipv6::size) | udp_length << 16;
    }

    [[gnu::always_inline]] void put_ipv6_header(const std::uint8_t* laid_out,
                                                std::uint64_t length) {
        using namespace layout;
        put(load<std::uint64_t>(laid_out) | length << 16, ipv6::variant);
        for (std::size_t i = ipv6::source_offset; i < ipv6::size; i += 16) {
            put_two({load<std::uint64_t>(laid_out + i)}, {load<std::uint64_t>(laid_out + i + 8)});
        }
    }

    /// `length` counts the bytes from the BTH to the end of the frame.
    [[gnu::always_inline]] void put_infiniband(const std::uint8_t* laid_out,
                                               std::size_t header_size, std::uint64_t length) {
        using namespace layout;
        const std::uint64_t local = load<std::uint64_t>(laid_out) | (header_size + length) / 4
                                                                        << lrh::length_shift;
        store(at, local);
        at += lrh::size;
        if (header_size == lrh::size)
            return icrc.restart_with(boost::endian::native_to_big(local | lrh::variant));
        put_ipv6_header(laid_out + lrh::size, length);
    }

    [[gnu::always_inline]] static std::uint64_t start_of_bth(const Packet& packet,
                                                             std::uint64_t pad) {
        using namespace layout;
        return std::uint64_t{opcode_byte(packet.service, packet.opcode)} << bth::opcode_shift |
               (packet.solicited ? bth::solicited : 0) | (packet.migrated ? bth::migrated : 0) |
               pad << bth::pad_shift | std::uint64_t{packet.pkey} << bth::pkey_shift |
               (packet.destination_qp & number_mask);
    }

    [[gnu::always_inline]] void put_extended_headers(const Packet& packet,
                                                     const layout::OpcodeInfo& info) {
        using layout::number_mask;
        if (info.xrceth) put(packet.xrc_srq & number_mask);
        if (info.deth) put(std::uint64_t{packet.qkey} << 32 | (packet.source_qp & number_mask));
        if (info.reth) {
            put_two({packet.remote.address},
                    {std::uint64_t{packet.remote.key} << 32 | packet.remote.length});
        }
        if (info.atomic_eth) {
            put(packet.remote.address);
            put(packet.remote.key);
            put(packet.operands.swap_or_add);
            put(packet.operands.compare);
        }
        if (info.aeth) put(std::uint32_t{packet.syndrome} << 24 | (packet.msn & number_mask));
        if (info.atomic_ack_eth) put(packet.original);
        if (info.immediate) put(boost::endian::big_to_native(packet.immediate));
        if (info.ieth) put(packet.immediate);
    }
};

}  // namespace

std::size_t frame_size(const Route& route, const Packet& packet, std::size_t payload_size) {
    using namespace layout;
    return route.header_size() +
           opcode_table[opcode_byte(packet.service, packet.opcode)].header_size + payload_size +
           padding(payload_size) + icrc_size;
}

FrameWriter::FrameWriter(std::uint8_t* out, const Route& route, const Packet& packet,
                         std::size_t payload_size)
    : padding_(layout::padding(payload_size)) {
    using namespace layout;
    const OpcodeInfo& info = opcode_table[opcode_byte(packet.service, packet.opcode)];
    const std::size_t length = info.header_size + payload_size + padding_ + icrc_size;
    const HeaderWriter::Word start{HeaderWriter::start_of_bth(packet, padding_), bth::variant};

    HeaderWriter headers{out, icrc_};
    const std::uint8_t* laid_out = route.bytes_.data();
    if (route.is_v4_) [[likely]] {
        const std::uint64_t udp_header =
            headers.put_ipv4(laid_out, route.ipv4_sum_, udp::size + length);
        headers.put_two({udp_header, udp::variant}, start);
    } else if (route.is_infiniband_) {
        headers.put_infiniband(laid_out, route.header_size_, length);
        headers.put(start.value, start.variant);
    } else {
        headers.put_two({headers.put_ipv6(laid_out, udp::size + length), udp::variant}, start);
    }
    headers.put((packet.ack_request ? bth::ack_request : 0) | packet.psn.value());
    if (info.header_size > bth::size) headers.put_extended_headers(packet, info);
    at_ = headers.at;
    icrc_ = headers.icrc;
}

void FrameWriter::finish() {
    static constexpr std::array<std::uint8_t, 3> zeros{};
    if (padding_ != 0) append(Bytes(zeros).first(padding_));
    boost::endian::store_little_u32(at_, icrc_.value());
}

}  // namespace softhca::transport
