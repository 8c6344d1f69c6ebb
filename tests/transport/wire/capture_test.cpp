#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>

#include "tests/transport/wire/frames.hpp"
#include "tests/transport/wire/pcap.hpp"
#include "transport/wire/ethernet.hpp"

namespace softhca::transport {
namespace {

constexpr const char* capture_folder = SOFTHCA_TESTS_DIR "/transport/wire/captures";

void expect_rebuilt(const Buffer& recorded) {
    const auto ethernet = EthernetHeader::parse(recorded);
    if (!ethernet) FAIL() << "no Ethernet header";
    Frame frame;
    ASSERT_EQ(parse_frame(Bytes(recorded).subspan(EthernetHeader::size), frame),
              ParseResult::valid);

    Buffer rebuilt = build_frame(frame.network_header(), frame.packet, frame.payload);
    rebuilt.insert(rebuilt.begin(), EthernetHeader::size, 0);
    ethernet->write(rebuilt.data());
    EXPECT_EQ(rebuilt, recorded);
}

TEST(Captures, EveryFrameIsRebuiltByteForByte) {
    const char* chosen = std::getenv("SOFTHCA_TEST_CAPTURES");
    int frames = 0;
    for (const auto& file :
         std::filesystem::directory_iterator(chosen != nullptr ? chosen : capture_folder)) {
        if (file.path().extension() != ".pcap") continue;
        int number = 0;
        for (const Buffer& recorded : tests::read_pcap(file)) {
            SCOPED_TRACE(testing::Message() << file.path() << ", frame " << ++number);
            expect_rebuilt(recorded);
        }
        frames += number;
    }
    EXPECT_GT(frames, 0);
    std::cout << frames << " frames compared\n";
}

class Capture : public testing::Test {
protected:
    /// Fills `request`, and `response` if the file has one.
    void open(const std::string& name) {
        recorded_ = tests::read_pcap(std::filesystem::path(capture_folder) / (name + ".pcap"));
        decode(recorded_.at(0), request);
        if (recorded_.size() > 1) decode(recorded_[1], response);
    }

    static Buffer pattern(std::size_t size) {
        Buffer bytes(size);
        for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::uint8_t>(i % 251);
        return bytes;
    }

    static constexpr std::uint64_t remote_address = 0x123456780000;
    static constexpr auto immediate =
        std::bit_cast<std::uint32_t>(std::array<std::uint8_t, 4>{0xa1, 0xb2, 0xc3, 0xd4});

    Frame request;
    Frame response;

private:
    static void decode(Bytes bytes, Frame& frame) {
        EXPECT_EQ(parse_frame(bytes.subspan(EthernetHeader::size), frame), ParseResult::valid);
    }

    std::vector<Buffer> recorded_;
};

TEST_F(Capture, SendOverIpv6IsAcknowledged) {
    open("rc-send-ipv6");
    EXPECT_EQ(request.network_header().source, ip("2001:db8::1"));
    EXPECT_EQ(request.network_header().destination, ip("2001:db8::2"));
    EXPECT_EQ(request.packet.opcode, Opcode::send_only);
    EXPECT_EQ(request.packet.pkey, default_pkey);
    EXPECT_EQ(request.packet.psn, Psn(0x100));
    EXPECT_TRUE(request.packet.ack_request);
    EXPECT_EQ(to_buffer(request.payload), pattern(64));

    EXPECT_TRUE(Route(request.network_header()).is_reverse_of(response.network));
    EXPECT_EQ(response.packet.opcode, Opcode::acknowledge);
    EXPECT_EQ(response.packet.destination_qp + 0x40, request.packet.destination_qp);
    EXPECT_EQ(response.packet.syndrome, 0x1f);
    EXPECT_EQ(response.packet.msn, 1U);
}

TEST_F(Capture, CompareAndSwapReturnsTheOldValue) {
    open("rc-compare-swap");
    EXPECT_EQ(request.packet.opcode, Opcode::compare_swap);
    EXPECT_EQ(request.packet.remote.address, remote_address);
    EXPECT_EQ(request.packet.remote.length, 8U);
    EXPECT_EQ(request.packet.operands.swap_or_add, 0x1112131415161718U);
    EXPECT_EQ(request.packet.operands.compare, 0x0102030405060708U);
    EXPECT_EQ(response.packet.opcode, Opcode::atomic_acknowledge);
    EXPECT_EQ(response.packet.original, 0x0102030405060708U);
}

TEST_F(Capture, ReadNamesARangeAndGetsItsBytes) {
    open("rc-read-single");
    EXPECT_EQ(request.packet.opcode, Opcode::read_request);
    EXPECT_EQ(request.packet.remote.address, remote_address);
    EXPECT_EQ(request.packet.remote.length, 64U);
    EXPECT_EQ(response.packet.opcode, Opcode::read_response_only);
    EXPECT_EQ(to_buffer(response.payload), pattern(64));
}

TEST_F(Capture, UnknownKeyGetsARemoteAccessNak) {
    open("rc-nak-remote-access");
    EXPECT_EQ(request.packet.remote.key, 0x00dead00U);
    EXPECT_EQ(response.packet.syndrome, 0x62);
}

TEST_F(Capture, ImmediateKeepsTheOrderOfTheWire) {
    open("rc-write-imm");
    EXPECT_EQ(request.packet.opcode, Opcode::write_only_immediate);
    EXPECT_EQ(request.packet.immediate, immediate);
}

TEST_F(Capture, KeyToInvalidateIsANumber) {
    open("rc-send-invalidate");
    EXPECT_EQ(request.packet.opcode, Opcode::send_only_invalidate);
    EXPECT_EQ(request.packet.immediate, 0x08000151U);
}

TEST_F(Capture, DatagramLosesItsPadding) {
    open("ud-send-imm");
    EXPECT_EQ(request.packet.service, Service::ud);
    EXPECT_EQ(request.packet.qkey, 0x11223344U);
    EXPECT_EQ(request.packet.immediate, immediate);
    EXPECT_EQ(to_buffer(request.payload), pattern(61));
}

TEST_F(Capture, ConnectionRequestIsADatagramOnQp1) {
    open("cm-reject");
    EXPECT_EQ(request.network_header().source, ip("198.51.100.1"));
    EXPECT_EQ(request.packet.source_qp, 1U);
    EXPECT_EQ(request.packet.destination_qp, 1U);
    EXPECT_EQ(request.packet.qkey, 0x80010000U);
    EXPECT_EQ(request.payload.size(), 256U);
}

}  // namespace
}  // namespace softhca::transport
