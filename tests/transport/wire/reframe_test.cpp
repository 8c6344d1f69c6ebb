#include "transport/wire/reframe.hpp"

#include <gtest/gtest.h>

#include <random>

#include "tests/transport/wire/frames.hpp"
#include "transport/wire/layout.hpp"

namespace softhca::transport {
namespace {

class Reframe : public testing::Test {
protected:
    template <typename Number>
    Number draw() {
        return static_cast<Number>(random());
    }

    NetworkHeader any_header(bool is_v4) {
        NetworkHeader header{ip(is_v4 ? "198.51.100.1" : "2001:db8::1"),
                             ip(is_v4 ? "198.51.100.2" : "2001:db8::2")};
        header.source.bytes.back() = draw<std::uint8_t>();
        header.traffic_class = draw<std::uint8_t>();
        header.hop_limit = draw<std::uint8_t>();
        header.source_port = draw<std::uint16_t>();
        if (is_v4) header.identification = draw<std::uint16_t>();
        return header;
    }

    Buffer frame_with(const NetworkHeader& header, std::size_t payload_size) const {
        const Opcode opcode = payload_size % 8 == 4 ? Opcode::write_only : Opcode::send_only;
        return build_frame(header, {.opcode = opcode}, Bytes(data).first(payload_size));
    }

    /// What is made of `frame` after a socket has stripped its headers.
    static Buffer through_a_socket(const Buffer& frame) {
        const std::size_t header_size = frame[0] >> 4 == 4 ? 28 : 48;
        NetworkHeader known = NetworkHeader::from(Bytes(frame).first(header_size));
        known.identification = 0;
        Buffer out(max_frame_size);
        const RebuiltFrame rebuilt =
            rebuild_frame(known, Bytes(frame).subspan(header_size), out.data());
        const Buffer bytes = to_buffer(rebuilt.bytes);
        EXPECT_EQ(rebuilt.is_icrc_checked,
                  header_size == 28 && result_of_parsing(bytes) == ParseResult::valid);
        return bytes;
    }

    std::mt19937 random{4791};
    const Buffer data = noise(65'507);
};

TEST_F(Reframe, APatchedFrameEqualsOneBuiltThatWay) {
    for (std::size_t size = 0; size <= max_mtu; size += 2) {
        const bool is_v4 = random() % 4 != 0;
        NetworkHeader header = any_header(is_v4);
        Buffer frame = frame_with(header, size);

        const MutableBytes udp_payload = MutableBytes(frame).subspan(is_v4 ? 28 : 48);
        const auto flip = [&](std::uint16_t& field) {
            const auto bits = draw<std::uint16_t>();
            field ^= bits;
            return bits;
        };
        flip_source_port(udp_payload, flip(header.source_port));
        if (is_v4) flip_identification(udp_payload, flip(header.identification));

        const Buffer built = frame_with(header, size);
        ASSERT_EQ(to_buffer(udp_payload), to_buffer(Bytes(built).last(udp_payload.size())))
            << size << " bytes";
    }
}

TEST_F(Reframe, TheHeadersThatASocketStrippedComeBack) {
    for (std::size_t size = 0; size <= max_mtu; size += 2) {
        const Buffer frame = frame_with(any_header(random() % 4 != 0), size);
        ASSERT_EQ(through_a_socket(frame), frame) << size << " bytes";
    }
}

TEST_F(Reframe, AClearedDontFragmentFlagComesBack) {
    const NetworkHeader header = any_header(true);
    Buffer frame = frame_with(header, 64);
    frame[6] = 0;
    Buffer masked(frame.begin(), frame.end() - icrc_size);
    for (const std::size_t variant : {1, 8, 10, 11, 26, 27, 32}) masked[variant] = 0xff;
    Icrc icrc;
    icrc.add(masked);
    boost::endian::store_little_u32(&frame[masked.size()], icrc.value());

    const Buffer rebuilt = through_a_socket(frame);

    EXPECT_EQ(result_of_parsing(rebuilt), ParseResult::valid);
    EXPECT_EQ(layout::load<std::uint32_t>(&rebuilt[4]), std::uint32_t{header.identification} << 16);
}

TEST_F(Reframe, DamageIsNotMistakenForAnIdentification) {
    int unnoticed = 0;
    for (int round = 0; round < 4000; ++round) {
        Buffer frame = frame_with(any_header(true), 1024);
        frame[40 + random() % 1028] ^= static_cast<std::uint8_t>(1 + random() % 255);
        unnoticed += result_of_parsing(through_a_socket(frame)) != ParseResult::bad_icrc;
    }
    EXPECT_LE(unnoticed, 1);  // one in 2^15 is to be expected
}

TEST_F(Reframe, JunkOfAnySizeFitsAndIsRefused) {
    Buffer out(max_frame_size);
    for (const bool is_v4 : {true, false}) {
        for (std::size_t size = 0; size <= data.size(); size += size < 4200 ? 1 : 61'307) {
            const Bytes frame =
                rebuild_frame(any_header(is_v4), Bytes(data).last(size), out.data()).bytes;
            const ParseResult result = result_of_parsing(to_buffer(frame));
            ASSERT_TRUE(result == ParseResult::malformed || result == ParseResult::bad_icrc)
                << size;
        }
    }
}

}  // namespace
}  // namespace softhca::transport
