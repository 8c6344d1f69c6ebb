#include "device/port/delayed_ack.hpp"

#include <gmock/gmock.h>

#include <string>

#include "device/progress_policy.hpp"

namespace softhca::device {
namespace {

using namespace std::chrono_literals;
using transport::Traffic;

/// Its frames are single letters. The log has a '|' after those of each system call.
class LoggingLink final : public Transmitter {
public:
    explicit LoggingLink(std::string& log) : log_(log) {}

    std::uint8_t* reserve(std::size_t /*size*/, Traffic /*traffic*/) override { return &letter_; }
    void commit() override { pending_ += static_cast<char>(letter_); }
    bool flush() override {
        if (!pending_.empty()) log_ += std::exchange(pending_, {}) + '|';
        return true;
    }
    bool has_room() override { return true; }
    std::uint64_t position() const override { return 0; }

private:
    std::string& log_;
    std::string pending_;
    std::uint8_t letter_ = 0;
};

class DelayedAck : public testing::Test {
protected:
    bool send(std::uint8_t letter, Traffic traffic) {
        EXPECT_TRUE(copy_to(*link, {&letter, 1}, traffic));
        return link->flush();
    }
    bool acknowledge(std::uint8_t letter = 'a') { return send(letter, Traffic::acknowledgement); }
    /// Returns what the last of the exchanges has sent.
    std::string reply_after(transport::Duration pause, int times = 1) {
        for (int i = 0; i < times; ++i) {
            log.clear();
            acknowledge();
            now += pause;
            EXPECT_TRUE(send('R', Traffic::data));
        }
        return std::exchange(log, {});
    }
    void reply_promptly_for_a_while() { reply_after(1us, policy::prompt_replies_to_delay); }
    std::string taken_by_keeper() {
        AckSlot::Frame copy;
        const transport::Bytes frame = keepers_view.as<AckSlot>()->take(copy);
        return {frame.begin(), frame.end()};
    }

    transport::Time now = transport::Time() + 1h;
    std::string log;
    const os::Descriptor memory = os::create_shared_memory("ack", sizeof(AckSlot));
    const os::Mapping keepers_view{memory, sizeof(AckSlot)};
    const std::unique_ptr<Transmitter> link = with_delayed_acks(
        std::make_unique<LoggingLink>(log), os::Mapping(memory, sizeof(AckSlot)), Clock(&now));
};

TEST_F(DelayedAck, SharesTheCallOfAReplyOnlyAfterARunOfPromptOnes) {
    EXPECT_EQ(reply_after(1ms, 100), "a|R|");
    EXPECT_EQ(reply_after(1us, policy::prompt_replies_to_delay), "a|R|");
    EXPECT_EQ(reply_after(1us), "Ra|");
    EXPECT_EQ(taken_by_keeper(), "");
}

TEST_F(DelayedAck, LeavesAloneIfNoReplyComes) {
    reply_promptly_for_a_while();
    EXPECT_FALSE(acknowledge());
    EXPECT_FALSE(link->flush());
    now += policy::max_ack_delay;
    EXPECT_TRUE(link->flush());
    EXPECT_EQ(log, "a|");
}

TEST_F(DelayedAck, IsNotDelayedDuringABan) {
    reply_promptly_for_a_while();
    {
        const AckDelayBan ban;
        EXPECT_EQ(reply_after(1us), "a|R|");
    }
    EXPECT_EQ(reply_after(1us), "Ra|");
}

TEST_F(DelayedAck, IsNotOvertakenByTheNext) {
    reply_promptly_for_a_while();
    acknowledge('a');
    EXPECT_TRUE(acknowledge('b'));
    EXPECT_EQ(log, "ab|");
}

TEST_F(DelayedAck, IsNotSentAgainOnceTheKeeperHasTakenIt) {
    reply_promptly_for_a_while();
    acknowledge();
    EXPECT_EQ(taken_by_keeper(), "a");
    EXPECT_EQ(taken_by_keeper(), "");
    EXPECT_TRUE(send('R', Traffic::data));
    EXPECT_EQ(log, "R|");
}

TEST_F(DelayedAck, ALongDelayHasToBeEarnedBack) {
    reply_promptly_for_a_while();
    EXPECT_EQ(reply_after(2ms), "Ra|");
    EXPECT_EQ(reply_after(1us, 2ms / policy::saved_per_shared_call), "a|R|");
    reply_promptly_for_a_while();
    EXPECT_EQ(reply_after(1us), "Ra|");
}

}  // namespace
}  // namespace softhca::device
