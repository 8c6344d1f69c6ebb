// --capture, and what its file withstands.
#include "fabric/telemetry/capture.hpp"

#include <sys/resource.h>

#include <algorithm>

#include "tests/support/capture_file.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "tests/verbs-provider/verbs/support.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::tests {
namespace {

class Captures : public ::testing::Test {
protected:
    static void send_words(const Device& device, const Qp& qp, std::string_view words) {
        Buffer buffer(device, words.size());
        std::ranges::copy(words, buffer.bytes.begin());
        EXPECT_EQ(qp.perform({.local = {buffer.all()}}).status, IBV_WC_SUCCESS);
    }
    static void converse(const SideChannel& other, bool asks) {
        const Device device;
        const Qp qp(device);
        const Buffer inbox(device, 64);
        other.connect(qp);
        qp.receive({inbox.all()});
        other.meet();
        if (!asks) qp.next();
        send_words(device, qp, asks ? "a question" : "an answer");
        if (asks) qp.next();
        other.meet();
    }
    static void record(fabric::Capture& capture, const Data& frame) {
        capture.record({}, fabric::Direction::out, frame, "");
    }
    /// The comments of the frames that hold these words, each in brackets.
    std::string sightings(std::string_view words) const {
        std::string found;
        for (const CapturedFrame& frame : frames_in(file)) {
            if (frame.holds(words)) found += '[' + frame.comment + ']';
        }
        return found;
    }

    ScratchFabric fabric;
    std::filesystem::path file = fabric.scratch() / "frames.pcapng";
};

TEST_F(Captures, HoldEachFrameOfTwoProcessesOnce) {
    const std::chrono::nanoseconds start = std::chrono::system_clock::now().time_since_epoch();
    if (rerun_with({"--capture", file})) {
        EXPECT_EQ(sightings("a question"), "[]");
        EXPECT_EQ(sightings("an answer"), "[]");
        const CapturedFrame first = frames_in(file).at(0);
        EXPECT_FALSE(first.is_inbound);
        EXPECT_LT(first.nanoseconds - start.count(),
                  std::chrono::nanoseconds(default_limit).count());
        return;
    }
    Peer peer([&](const SideChannel& test) { converse(test, false); });
    converse(peer, true);
    EXPECT_EQ(peer.wait(), 0);
}

TEST_F(Captures, GiveEachFrameItsIcrcAlthoughThePeerLeftThatOut) {
    if (rerun_with({"--capture", file})) {
        const std::vector<CapturedFrame> frames = frames_in(file);
        EXPECT_EQ(sightings("a question"), "[]");
        EXPECT_EQ(std::ranges::count(frames, true, &CapturedFrame::is_inbound), 2);
        for (const CapturedFrame& captured : frames) {
            transport::Frame frame;
            const Data bytes(captured.bytes.begin(), captured.bytes.end());
            EXPECT_EQ(parse_frame(bytes, frame), transport::ParseResult::valid);
        }
        return;
    }
    Peer peer([&](const SideChannel& test) {
        unsetenv("SOFTHCA_CAPTURE");
        converse(test, true);
    });
    converse(peer, false);
    EXPECT_EQ(peer.wait(), 0);
}

TEST_F(Captures, HoldTheAcknowledgementThatADestroyedQpRepeats) {
    if (rerun_with({"--capture", file, "--fault", "drop,opcode=ack,nth=1"})) {
        const std::vector<CapturedFrame> frames = frames_in(file);
        EXPECT_TRUE(std::ranges::any_of(frames, [](const CapturedFrame& frame) {
            return !frame.holds("last words") && frame.comment.empty();
        }));
        return;
    }
    const Device device;
    const Qp sender(device, {.timeout = 15});
    std::optional<Qp> receiver(std::in_place, device);
    sender.connect(receiver->address());
    receiver->connect(sender.address());
    Buffer words(device, 10);
    std::ranges::copy(std::string_view("last words"), words.bytes.begin());
    const Buffer inbox(device, 64);
    receiver->receive({inbox.all()});
    sender.post({.local = {words.all()}});
    receiver->next();
    receiver.reset();
    EXPECT_EQ(sender.next().status, IBV_WC_SUCCESS);
}

TEST_F(Captures, NameTheFaultThatHitAFrame) {
    if (rerun_with({"--capture", file, "--fault", "drop,nth=1"})) {
        EXPECT_THAT(sightings("try again"), ::testing::StartsWith("[fault: drop,nth=1][]"));
        return;
    }
    const Device device;
    const Pair pair(device, {.timeout = 12});
    const Buffer inbox(device, 64);
    pair.b.receive({inbox.all()});
    send_words(device, pair.a, "try again");
}

TEST_F(Captures, StayWholeWhenWritersAreKilled) {
    fabric::Capture survivor(file);
    const Data large(1 << 16, 'x');
    for (int round = 0; round < 5; ++round) {
        Peer victim([&](const SideChannel& test) {
            record(survivor, large);
            test.tell('.');
            for (int count = 0; count < 100; ++count) record(survivor, large);
        });
        victim.hear<char>();
        record(survivor, {'b', 'e', 's', 'i', 'd', 'e'});
        victim.kill();
        record(survivor, {'a', 'f', 't', 'e', 'r'});
    }
    EXPECT_EQ(sightings("beside"), "[][][][][]");
    EXPECT_EQ(sightings("after"), "[][][][][]");
}

TEST_F(Captures, AreContinuedAfterTheirLastWholeFrame) {
    fabric::Capture first(file);
    record(first, Data(100, 'a'));
    record(first, Data(100, 'b'));
    std::filesystem::resize_file(file, std::filesystem::file_size(file) - 50);
    fabric::Capture second(file);
    record(second, Data(100, 'c'));
    EXPECT_EQ(frames_in(file).size(), 2);
    EXPECT_EQ(sightings("aaaa") + sightings("cccc"), "[][]");
    EXPECT_EQ(first.identity(), second.identity());
}

TEST_F(Captures, StopWithOneMessageWhenTheFileCannotGrow) {
    Peer limited([&](const SideChannel&) {
        const Messages messages;
        const rlimit limit{4096, 4096};
        ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
        fabric::Capture capture(file);
        for (int count = 0; count < 10; ++count) record(capture, Data(1000));
        EXPECT_THAT(messages.lines(),
                    ElementsAre(HasSubstr("has stopped: it has reached the limit")));
    });
    EXPECT_EQ(limited.wait(), 0);
    EXPECT_EQ(frames_in(file).size(), 3);
}

TEST_F(Captures, LeaveOtherFilesAlone) {
    std::ofstream(file) << "my thesis\n";
    const auto refusal_of = [](const std::filesystem::path& path) -> std::string {
        try {
            const fabric::Capture capture(path);
            return {};
        } catch (const std::exception& error) {
            return error.what();
        }
    };
    EXPECT_THAT(refusal_of(file), HasSubstr("something other than a capture"));
    EXPECT_THAT(refusal_of("/dev/full"), HasSubstr("name a regular file"));
    EXPECT_EQ(contents_of(file), "my thesis\n");
}

}  // namespace
}  // namespace softhca::tests
