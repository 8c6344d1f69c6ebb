#include <netinet/in.h>

#include <cstring>
#include <utility>

#include "transport/wire/frame.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::transport {
namespace {

/// Walks through one frame. Its sender may still be able to write to it, so each header word is
/// loaded once, and that value is the one checked, used and covered by the ICRC.
class FrameParser {
public:
    explicit FrameParser(Bytes bytes) : bytes_(bytes) {}

    [[gnu::always_inline]] ParseResult parse(Frame& frame) {
        if (bytes_.size() < layout::ipv4::size) return ParseResult::malformed;
        const auto first = peek<std::uint64_t>();
        ParseResult result = ParseResult::not_roce;
        if (first >> 60 == 4) [[likely]]
            result = take_ipv4(first);
        if (first >> 60 == 6) result = take_ipv6(first);
        const bool is_infiniband = starts_lrh(static_cast<std::uint8_t>(first >> 56));
        if (is_infiniband) [[unlikely]]
            result = take_infiniband(first);
        if (result != ParseResult::valid) return result;
        frame.network = bytes_.first(offset_);
        return take_transport(frame, is_infiniband);
    }

private:
    template <typename Word>
    [[gnu::always_inline]] Word peek() const {
        Word wire;
        std::memcpy(&wire, bytes_.data() + offset_, sizeof wire);
        asm("" : "+r"(wire));  // or the compiler would be free to load it again
        return boost::endian::big_to_native(wire);
    }

    template <typename Word>
    [[gnu::always_inline]] void pass(Word word, Word variant) {
        icrc_.add_word(boost::endian::native_to_big(word | variant));
        offset_ += sizeof word;
    }

    template <typename Word>
    [[gnu::always_inline]] Word take() {
        const auto word = peek<Word>();
        pass(word, Word{0});
        return word;
    }

    /// For two words that were only peeked at: a pair costs the CRC no more than one does.
    [[gnu::always_inline]] void cover(std::uint64_t first, std::uint64_t second) {
        icrc_.add_words(boost::endian::native_to_big(first), boost::endian::native_to_big(second));
    }

    [[gnu::always_inline]] std::uint64_t take_uncovered() {
        const auto word = peek<std::uint64_t>();
        offset_ += sizeof word;
        return word;
    }

    [[gnu::always_inline]] std::pair<std::uint64_t, std::uint64_t> take_two() {
        const std::uint64_t first = take_uncovered();
        const std::uint64_t second = take_uncovered();
        cover(first, second);
        return {first, second};
    }

    std::size_t left() const { return bytes_.size() - offset_; }

    [[gnu::always_inline]] ParseResult take_ipv4(std::uint64_t first) {
        using namespace layout;
        offset_ = sizeof first;
        const std::uint64_t second = take_uncovered();
        cover(first | ipv4::first_variant, second | ipv4::second_variant);
        take<std::uint32_t>();
        if ((second >> 48 & 0xff) != udp::protocol) return ParseResult::not_roce;

        // The UDP port tells RoCE from other traffic, so it is read even in a malformed frame.
        const std::size_t header_size = 4 * (first >> 56 & 0xf);
        if (header_size < ipv4::size || header_size > bytes_.size()) return ParseResult::malformed;
        if ((first & ipv4::fragment_offset) != 0) return ParseResult::malformed;
        offset_ = header_size;
        const ParseResult result = take_udp(first >> 32 & 0xffff);
        const bool plain = header_size == ipv4::size && (first & ipv4::more_fragments) == 0;
        return result == ParseResult::valid && !plain ? ParseResult::malformed : result;
    }

    [[gnu::always_inline]] ParseResult take_ipv6(std::uint64_t first) {
        using namespace layout;
        if (bytes_.size() < ipv6::size) return ParseResult::malformed;
        pass(first, ipv6::variant);
        const bool source_is_mapped = take_ipv6_address();
        const bool destination_is_mapped = take_ipv6_address();
        switch (first >> 8 & 0xff) {
        case udp::protocol: {
            const ParseResult result = take_udp(ipv6::size + (first >> 16 & 0xffff));
            const bool plain = !source_is_mapped && !destination_is_mapped;
            return result == ParseResult::valid && !plain ? ParseResult::malformed : result;
        }
        case IPPROTO_HOPOPTS:
        case IPPROTO_ROUTING:
        case IPPROTO_FRAGMENT:
        case IPPROTO_DSTOPTS:
            if (left() == 0 || peek<std::uint8_t>() == udp::protocol) return ParseResult::malformed;
            [[fallthrough]];
        default: return ParseResult::not_roce;
        }
    }

    [[gnu::always_inline]] ParseResult take_infiniband(std::uint64_t local) {
        using namespace layout;
        const std::uint64_t next = local >> lrh::next_header_shift & 3;
        const bool is_global = next == lrh::grh_follows;
        if ((local & lrh::version) != 0 || (!is_global && next != lrh::bth_follows))
            return ParseResult::not_roce;
        const std::size_t size = 4 * (local >> lrh::length_shift & lrh::length_mask);
        const std::size_t least = lrh::size + (is_global ? ipv6::size : 0) + bth::size + icrc_size;
        if (size < least || size > bytes_.size()) return ParseResult::malformed;
        bytes_ = bytes_.first(size);
        offset_ = lrh::size;
        if (!is_global) {
            icrc_.restart_with(boost::endian::native_to_big(local | lrh::variant));
            return ParseResult::valid;
        }
        const auto first = peek<std::uint64_t>();
        pass(first, ipv6::variant);
        take_two();
        take_two();
        const bool is_valid = first >> 60 == 6 && (first >> 8 & 0xff) == grh::bth_follows &&
                              (first >> 16 & 0xffff) == left();
        return is_valid ? ParseResult::valid : ParseResult::malformed;
    }

    /// Returns whether it is ::ffff:a.b.c.d, which as a GID would pass for an IPv4 address.
    [[gnu::always_inline]] bool take_ipv6_address() {
        const auto [high, low] = take_two();
        return high == 0 && low >> 32 == 0xffff;
    }

    /// Also cuts off whatever follows the datagram.
    [[gnu::always_inline]] ParseResult take_udp(std::size_t datagram_size) {
        using namespace layout;
        if (left() < udp::size) return ParseResult::malformed;
        const std::size_t start = offset_;
        udp_header_ = take_uncovered();
        if ((udp_header_ >> 32 & 0xffff) != roce_port) return ParseResult::not_roce;
        const std::size_t length = udp_header_ >> 16 & 0xffff;
        if (length < udp::size + bth::size + icrc_size) return ParseResult::malformed;
        if (start + length != datagram_size) return ParseResult::malformed;
        if (datagram_size > bytes_.size()) return ParseResult::malformed;
        bytes_ = bytes_.first(datagram_size);
        return ParseResult::valid;
    }

    [[gnu::always_inline]] ParseResult take_transport(Frame& frame, bool is_infiniband) {
        using namespace layout;
        const std::size_t size = left() - icrc_size;
        const std::uint64_t first = take_uncovered();
        if (is_infiniband) [[unlikely]] {
            icrc_.add_word(boost::endian::native_to_big(first | bth::variant));
        } else {
            cover(udp_header_ | udp::variant, first | bth::variant);
        }
        const auto second = take<std::uint32_t>();
        const std::size_t opcode = first >> bth::opcode_shift;
        const OpcodeInfo& info = opcode_table[opcode];
        if ((first & bth::version) != 0 || info.header_size == 0) return ParseResult::malformed;

        const std::size_t pad = first >> bth::pad_shift & 3;
        if (size < info.header_size + pad || size % 4 != 0) return ParseResult::malformed;
        const std::size_t padded_size = size - info.header_size;
        if (padded_size > (info.payload ? max_mtu : 0)) return ParseResult::malformed;

        Packet& packet = frame.packet;
        packet.service = static_cast<Service>(opcode >> 5);
        packet.opcode = static_cast<Opcode>(opcode & 0x1f);
        packet.solicited = (first & bth::solicited) != 0;
        packet.migrated = (first & bth::migrated) != 0;
        packet.pkey = static_cast<std::uint16_t>(first >> bth::pkey_shift);
        packet.destination_qp = first & number_mask;
        packet.ack_request = (second & bth::ack_request) != 0;
        packet.psn = Psn(second);
        if (info.header_size > bth::size) take_extended_headers(packet, info);

        frame.payload = bytes_.subspan(offset_, padded_size - pad);
        if (padded_size != 0) icrc_.add(bytes_.subspan(offset_, padded_size));
        const std::uint32_t icrc = boost::endian::load_little_u32(bytes_.last(icrc_size).data());
        return icrc == icrc_.value() ? ParseResult::valid : ParseResult::bad_icrc;
    }

    [[gnu::always_inline]] void take_extended_headers(Packet& packet,
                                                      const layout::OpcodeInfo& info) {
        using layout::number_mask;
        if (info.xrceth) packet.xrc_srq = take<std::uint32_t>() & number_mask;
        if (info.deth) {
            const auto deth = take<std::uint64_t>();
            packet.qkey = static_cast<std::uint32_t>(deth >> 32);
            packet.source_qp = deth & number_mask;
        }
        if (info.reth) {
            const auto [address, key_and_length] = take_two();
            packet.remote.address = address;
            packet.remote.key = static_cast<std::uint32_t>(key_and_length >> 32);
            packet.remote.length = static_cast<std::uint32_t>(key_and_length);
        }
        if (info.atomic_eth) {
            packet.remote.address = take<std::uint64_t>();
            packet.remote.key = take<std::uint32_t>();
            packet.remote.length = sizeof(std::uint64_t);
            packet.operands.swap_or_add = take<std::uint64_t>();
            packet.operands.compare = take<std::uint64_t>();
        }
        if (info.aeth) {
            const auto aeth = take<std::uint32_t>();
            packet.syndrome = static_cast<std::uint8_t>(aeth >> 24);
            packet.msn = aeth & number_mask;
        }
        if (info.atomic_ack_eth) packet.original = take<std::uint64_t>();
        if (info.immediate) packet.immediate = boost::endian::native_to_big(take<std::uint32_t>());
        if (info.ieth) packet.immediate = take<std::uint32_t>();
    }

    Bytes bytes_;
    std::size_t offset_ = 0;
    std::uint64_t udp_header_ = 0;
    Icrc icrc_;
};

}  // namespace

bool Frame::is_from(const IpAddress& address) const {
    using namespace layout;
    if (is_infiniband() || network.size() == lrh::size) return network_header().source == address;
    if (network.size() != ipv4::size + udp::size) {
        return std::memcmp(&network[ipv6::source_offset], address.bytes.data(), 16) == 0;
    }
    return std::memcmp(&network[ipv4::source_offset], &address.bytes[12], 4) == 0 &&
           address.is_v4();
}

ParseResult parse_frame(Bytes bytes, Frame& frame) {
    return FrameParser(bytes).parse(frame);
}

}  // namespace softhca::transport
