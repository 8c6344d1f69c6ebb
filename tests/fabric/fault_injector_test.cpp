// What fault rules do to frames, in virtual time.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "fabric/faults/delay_line.hpp"
#include "tests/transport/wire/frames.hpp"

namespace softhca::fabric {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using transport::Time;

class FrameFaults : public testing::Test {
protected:
    void set(std::string_view specs, std::uint64_t seed = 0) {
        for (Fault& fault : parse_faults(specs)) rules.push_back({std::move(fault), seed, now});
    }

    /// Sends requests with the next PSNs. Returns the PSNs of the valid frames that pass at once.
    std::vector<std::uint32_t> send(int count) {
        std::vector<std::uint32_t> passed;
        for (; count > 0; --count, ++next_psn) {
            transport::Buffer bytes = transport::build_frame(
                {peer, peer},
                {.opcode = transport::Opcode::send_only, .psn = transport::Psn(next_psn)},
                transport::noise(64));
            transport::Frame frame;
            parse_frame(bytes, frame);
            const FaultActions actions =
                injector.apply(rules, Direction::out, frame, bytes, peer, now);
            const unsigned copies = line.admit(actions, next_psn);
            if (parse_frame(bytes, frame) == transport::ParseResult::valid)
                passed.insert(passed.end(), copies, next_psn);
        }
        return passed;
    }

    /// Lets time pass. Returns the PSNs of the frames that have become due.
    std::vector<std::uint32_t> wait(transport::Duration length) {
        std::vector<std::uint32_t> released;
        for (now += length; line.due(now) != nullptr;) released.push_back(line.pop());
        return released;
    }

    Adapter adapter;
    transport::IpAddress peer = transport::ip("127.0.0.2");
    Time now = Time() + 1h;
    std::vector<Rule> rules;
    FaultInjector injector{{&adapter, "softhca0", 0x100, 1, QpType::rc}};
    DelayLine<std::uint32_t, 4> line;
    std::uint32_t next_psn = 0;
};

// Users keep seeds that reproduce their bugs, so these numbers must not change between releases.
TEST_F(FrameFaults, ASeedAlwaysHitsTheSameFrames) {
    set("drop=25%; duplicate=25%; corrupt=10%", 7);
    EXPECT_THAT(send(24), ElementsAre(1, 3, 3, 4, 4, 5, 6, 7, 7, 8, 8, 11, 13, 14, 15, 16, 16, 17,
                                      21, 21, 22, 23));
}

TEST_F(FrameFaults, ASeedAlwaysGivesTheSameJitter) {
    set("delay=2ms,jitter=1ms", 7);
    send(1);
    EXPECT_EQ((line.next_due() - now).count(), 2796794);
}

TEST_F(FrameFaults, LaterFramesWaitBehindADelayedOne) {
    set("delay=2ms,nth=2");
    EXPECT_THAT(send(3), ElementsAre(0));
    EXPECT_THAT(wait(1ms), IsEmpty());
    now += 5ms;  // the line's owner is late
    EXPECT_THAT(send(1), IsEmpty());
    EXPECT_THAT(wait(0ms), ElementsAre(1, 2, 3));
    EXPECT_THAT(send(1), ElementsAre(4));
}

TEST_F(FrameFaults, LaterFramesOvertakeAReorderedOne) {
    set("reorder,by=2ms,nth=2");
    EXPECT_THAT(send(3), ElementsAre(0, 2));
    EXPECT_THAT(wait(1ms), IsEmpty());
    EXPECT_THAT(wait(1ms), ElementsAre(1));
}

TEST_F(FrameFaults, AFullDelayLineLosesFrames) {
    set("delay=1ms; duplicate");
    EXPECT_THAT(send(3), IsEmpty());
    EXPECT_THAT(wait(1ms), ElementsAre(0, 0, 1, 1));
}

TEST_F(FrameFaults, ARateSpacesFramesAndItsFullQueueDropsThem) {
    set("rate=1Mb/s,queue=256");  // a frame takes about a millisecond
    EXPECT_THAT(send(4), IsEmpty());
    EXPECT_THAT(wait(1500us), ElementsAre(0));
    EXPECT_THAT(wait(1s), ElementsAre(1));
}

}  // namespace
}  // namespace softhca::fabric
