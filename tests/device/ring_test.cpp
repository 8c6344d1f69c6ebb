#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "device/link/ring_link.hpp"
#include "os/error.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::device {
namespace {

using transport::Traffic;

class RingEnds : public ::testing::Test {
protected:
    RingEnds() {
        std::array<int, 2> ends{};
        os::check(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()), "sockets");
        writer = create_ring(os::Descriptor(ends[0]));
        reader = accept_ring(os::Descriptor(ends[1]));
        reader->consume();
    }

    /// Each frame is filled with its number.
    bool write(std::size_t size, Traffic traffic = Traffic::data) {
        std::uint8_t* room = writer->reserve(size, traffic);
        if (room == nullptr) return false;
        std::memset(room, static_cast<std::uint8_t>(sizes.size()), size);
        sizes.push_back(size);
        writer->commit();
        writer->flush();
        return true;
    }

    void read_all() {
        std::array<transport::Bytes, 8> frames;
        while (const std::size_t count = reader->receive(frames)) {
            for (const transport::Bytes frame : std::span(frames).first(count)) {
                const std::vector expected(sizes.at(read), static_cast<std::uint8_t>(read));
                ASSERT_TRUE(frame.size() == expected.size() &&
                            std::memcmp(frame.data(), expected.data(), frame.size()) == 0)
                    << "frame " << read;
                ++read;
            }
            reader->release();
        }
        EXPECT_EQ(read, sizes.size());
    }

    static bool has_rung(Doorbell& bell) {
        pollfd wish{bell.descriptor(), POLLIN, 0};
        return poll(&wish, 1, 0) == 1 && bell.consume();
    }

    std::unique_ptr<Transmitter> writer;
    std::unique_ptr<Receiver> reader;
    std::vector<std::size_t> sizes;
    std::size_t read = 0;
};

TEST_F(RingEnds, FramesOfAllSizesSurviveManyWraps) {
    for (int lap = 0; lap < 40; ++lap) {
        while (write(1 + sizes.size() * 977 % transport::max_frame_size)) {
        }
        read_all();
    }
    EXPECT_GT(read, 1000);
}

TEST_F(RingEnds, FullOfTheSmallestFramesItLosesNone) {
    while (write(1, Traffic::acknowledgement)) {
    }
    read_all();
}

TEST_F(RingEnds, FullOfDataItStillTakesAnAcknowledgementAndRingsWhenThereIsRoom) {
    while (write(48)) {
    }
    EXPECT_FALSE(writer->has_room());
    EXPECT_TRUE(write(48, Traffic::acknowledgement));
    EXPECT_TRUE(writer->is_unread(writer->position()));
    writer->arm();
    read_all();
    EXPECT_TRUE(has_rung(*writer));
    EXPECT_TRUE(writer->has_room());
    EXPECT_FALSE(writer->is_unread(writer->position()));
}

TEST_F(RingEnds, BellRingsOnceAndOnlyWhenArmed) {
    write(48);
    EXPECT_FALSE(has_rung(*reader));
    reader->arm();
    write(48);
    write(48);
    EXPECT_TRUE(has_rung(*reader));
    EXPECT_FALSE(has_rung(*reader));
}

TEST_F(RingEnds, OnlyOneThatLeadsToNoPortLeavesOutTheIcrc) {
    EXPECT_EQ(writer->icrc_rule(), transport::IcrcRule::optional);
    std::array<int, 2> ends{};
    os::check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), "sockets");
    const os::Descriptor far_end(ends[1]);
    constexpr std::uint64_t port_guid = 1;
    EXPECT_EQ(create_ring(os::Descriptor(ends[0]), port_guid)->icrc_rule(),
              transport::IcrcRule::required);
}

TEST_F(RingEnds, FramesOutliveTheirWriter) {
    write(48);
    writer.reset();
    EXPECT_FALSE(reader->consume());
    read_all();
}

}  // namespace
}  // namespace softhca::device
