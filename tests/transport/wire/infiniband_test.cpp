#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <gtest/gtest.h>

#include "tests/transport/wire/frames.hpp"

namespace softhca::transport {
namespace {

const NetworkHeader local_header{.routing = Routing::local, .local = {0x0102, 0x0304, 5}};
const NetworkHeader global_header{.source = ip("fe80::1"),
                                  .destination = ip("ff12:401b:ffff::2"),
                                  .traffic_class = 0x20,
                                  .hop_limit = 3,
                                  .flow_label = 0x12345,
                                  .routing = Routing::global,
                                  .local = {0x0102, 0xc001, 5}};
constexpr Packet small_send{.pkey = 0x8001, .destination_qp = 0x100, .psn = Psn(7)};

/// The CRC-32 of all but the ICRC, with ones in place of the bits that `variant` has.
std::uint32_t crc_with_ones(Buffer frame, const Buffer& variant) {
    for (std::size_t i = 0; i < variant.size(); ++i) frame[i] |= variant[i];
    boost::crc_32_type crc;
    crc.process_bytes(frame.data(), frame.size() - icrc_size);
    return crc.checksum();
}

std::uint32_t icrc_in(const Buffer& frame) {
    return boost::endian::load_little_u32(&frame[frame.size() - icrc_size]);
}

TEST(InfinibandFrame, ALocalOneHasItsLrhUnderTheIcrcButForTheLane) {
    const Buffer frame = build_frame(local_header, small_send, noise(5));
    EXPECT_EQ(to_buffer(Bytes(frame).first(8)),
              (Buffer{0x00, 0x52, 0x03, 0x04, 0x00, 8, 0x01, 0x02}));
    Buffer variant(13);
    variant[0] = 0xf0;
    variant[12] = 0xff;
    EXPECT_EQ(icrc_in(frame), crc_with_ones(frame, variant));
}

TEST(InfinibandFrame, AGlobalOneLeavesOutAllThatARouterMayChange) {
    const Buffer frame = build_frame(global_header, small_send, noise(5));
    EXPECT_EQ(to_buffer(Bytes(frame).subspan(8, 8)),
              (Buffer{0x62, 0x01, 0x23, 0x45, 0, 24, 0x1b, 3}));
    Buffer variant(53);
    std::fill_n(variant.begin(), 12, 0xff);
    variant[8] = 0x0f;
    variant[15] = variant[52] = 0xff;
    EXPECT_EQ(icrc_in(frame), crc_with_ones(frame, variant));
}

TEST(InfinibandFrame, IsReadBackAsItWasWrittenAndRefusedWhenCut) {
    for (const NetworkHeader& header : {local_header, global_header}) {
        const Buffer bytes = build_frame(header, small_send, noise(5));
        Frame frame;
        ASSERT_EQ(parse_frame(bytes, frame), ParseResult::valid);
        EXPECT_EQ(frame.network_header(), header);
        EXPECT_EQ(to_buffer(frame.payload), noise(5));
        EXPECT_EQ(to_buffer(frame.bytes()), bytes);
        for (std::size_t size = 0; size < bytes.size(); ++size) {
            EXPECT_EQ(result_of_parsing(to_buffer(Bytes(bytes).first(size))),
                      ParseResult::malformed)
                << size;
        }
    }
}

TEST(InfinibandFrame, ARouteKnowsItsReverseByTheLidsAndNeverAcrossLinkLayers) {
    const auto answers = [](const NetworkHeader& theirs, const NetworkHeader& ours) {
        const Buffer bytes = build_frame(theirs, small_send);
        return Route(ours).is_reverse_of(Bytes(bytes).first(Route(theirs).header_size()));
    };
    const NetworkHeader back{.routing = Routing::local, .local = {0x0304, 0x0102}};
    EXPECT_TRUE(answers(back, local_header));
    EXPECT_FALSE(answers(local_header, local_header));
    for (const NetworkHeader& over_ip : {over_ipv4(), over_ipv6()}) {
        for (const NetworkHeader& over_lids : {local_header, global_header}) {
            EXPECT_FALSE(answers(over_ip, over_lids));
            EXPECT_FALSE(answers(over_lids, over_ip));
        }
    }
}

TEST(InfinibandFrame, PkeysMatchUnlessBothAreLimitedOrInvalid) {
    EXPECT_TRUE(pkeys_match(0x8001, 0x0001));
    EXPECT_FALSE(pkeys_match(0x0001, 0x0001));
    EXPECT_FALSE(pkeys_match(0x8001, 0x8002));
    EXPECT_FALSE(pkeys_match(0x8000, 0x8000));
    EXPECT_FALSE(pkeys_match(0x8000, 0x0000));
    EXPECT_TRUE(pkeys_match(0x7fff, default_pkey));
    EXPECT_FALSE(pkeys_match(0x7fff, 0x7fff));
}

}  // namespace
}  // namespace softhca::transport
