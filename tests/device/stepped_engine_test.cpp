// The engine's timers, doorbells and turns, with no thread and on a clock that the test advances.
#include "tests/device/stepped_engine.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <list>

#include "tests/support/scratch_fabric.hpp"

namespace softhca::device {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using transport::Opcode;
using transport::Psn;
using transport::Time;
using transport::Traffic;

/// Records what the engine does to it, and sends frames of 4 KiB that are filled with its name.
class FakeQp final : public PacketHandler {
public:
    FakeQp(Engine& engine, char name) : engine_(engine), name_(name) {
        const os::LockGuard control(engine.control());
        engine.reserve_qpn();
        const ExclusiveObjectLock lock(engine.object_lock());
        qpn = engine.add_qp(*this);
        tx.emplace(engine.tx_path(), qpn);
    }

    void post(int frames, Traffic traffic = Traffic::data) {
        const SharedObjectLock lock(engine_.object_lock());
        unsent += frames;
        transmit(traffic);
    }

    std::size_t receive(std::span<const transport::Frame> frames) override {
        received += frames.size();
        return 0;
    }
    void take_turn() override {
        tx->begin_turn();
        transmit(Traffic::data);
        tx->end_turn();
    }
    void tick(Time /*asked*/) override {
        ticks.push_back(engine_.now());
        received_at_tick = received;
    }

    std::uint32_t qpn = 0;
    std::optional<QpTx> tx;
    int unsent = 0;
    std::size_t received = 0;
    std::size_t received_at_tick = 0;
    std::vector<Time> ticks;

private:
    void transmit(Traffic traffic) {
        const transport::Buffer frame(4096, static_cast<std::uint8_t>(name_));
        tx->transmit([&](transport::FrameSink& sink) {
            while (unsent > 0 && copy_to(sink, frame, traffic)) --unsent;
            return unsent == 0;
        });
    }

    Engine& engine_;
    char name_;
};

class SteppedEngine : public ::testing::Test {
protected:
    SteppedEngine() {
        for (FakeQp* qp : {&a, &b}) qp->tx->set_destination(peer->qpn(), 0);
        thread.run();
    }

    transport::Buffer frame_of(const transport::Packet& packet) const {
        return transport::build_frame({address, address}, packet);
    }
    transport::Buffer send_to(const FakeQp& qp) const {
        return frame_of({.destination_qp = qp.qpn});
    }

    bool application_polls() {
        const SharedObjectLock lock(object_lock);
        return engine.progress().poll();
    }
    /// Leaves the thread believing that the application polls, and so the doorbell off.
    void start_polling() {
        application_polls();
        peer->send(send_to(b));
        thread.run();
    }

    Time now = Time() + 1h;
    const Time start = now;
    tests::ScratchFabric scratch;
    const fabric::Settings settings = scratch.settings();
    const fabric::DeviceView view = describe(settings);
    const transport::IpAddress address = view.devices[0].adapter.gids[1];
    ObjectLock object_lock;
    Engine engine{settings, view, object_lock, {}, Clock(&now)};
    Stepper thread{engine, now};
    FakeQp a{engine, 'a'};
    FakeQp b{engine, 'b'};
    std::optional<Peer> peer{std::in_place, settings, view, engine};
};

class EngineTimers : public SteppedEngine {
protected:
    void set_lazy_tick(const FakeQp& qp, bool is_wanted) {
        const SharedObjectLock lock(object_lock);
        engine.timers().set_lazy_tick(qp.qpn, is_wanted);
    }
};

TEST_F(EngineTimers, EachFiresOnceAtItsTime) {
    engine.timers().schedule(a.qpn, start + 30ms);
    engine.timers().schedule(b.qpn, start + 20ms);
    engine.timers().schedule(a.qpn, start + 10ms);
    thread.run_for(1s);
    EXPECT_THAT(a.ticks, ElementsAre(start + 10ms, start + 30ms));
    EXPECT_THAT(b.ticks, ElementsAre(start + 20ms));
    EXPECT_EQ(thread.deadline(), transport::never);
}

TEST_F(EngineTimers, OnlyAnEarlierOneWakesTheSleepingThread) {
    engine.timers().schedule(a.qpn, start + 1s);
    thread.run();
    engine.timers().schedule(b.qpn, start + 2s);
    EXPECT_FALSE(engine.wait(transport::at_once));
    engine.timers().schedule(b.qpn, start + 5ms);
    thread.run();
    EXPECT_EQ(thread.deadline(), start + 5ms);
}

TEST_F(EngineTimers, OneTimerServesAllLazyTicks) {
    set_lazy_tick(a, true);
    thread.run_for(transport::slack / 2);
    set_lazy_tick(b, true);
    thread.run_for(1s);
    EXPECT_THAT(a.ticks, ElementsAre(start + transport::slack));
    EXPECT_THAT(b.ticks, ElementsAre(start + transport::slack));
}

TEST_F(EngineTimers, AWithdrawnLazyTickNeverComes) {
    set_lazy_tick(a, true);
    set_lazy_tick(a, false);
    thread.run_for(1s);
    EXPECT_THAT(a.ticks, IsEmpty());
}

TEST_F(EngineTimers, ADestroyedQpGetsNoTick) {
    engine.timers().schedule(a.qpn, start + 1ms);
    set_lazy_tick(a, true);
    {
        const ExclusiveObjectLock lock(object_lock);
        engine.remove_qp(a.qpn, nullptr);
    }
    thread.run_for(1s);
    EXPECT_THAT(a.ticks, IsEmpty());
}

TEST_F(EngineTimers, AFrameThatHasArrivedIsDeliveredBeforeTheTick) {
    engine.timers().schedule(a.qpn, start + 1ms);
    peer->send(send_to(a));
    const SharedObjectLock lock(object_lock);
    engine.progress().use_idle_time(now += 1ms);
    EXPECT_THAT(a.ticks, ElementsAre(start + 1ms));
    EXPECT_EQ(a.received_at_tick, 1);
}

TEST_F(EngineTimers, TheConfigHandlerRunsOnRequestAndWhenItAsksTo) {
    std::vector<Time> calls;
    engine.set_config_handler([&] {
        calls.push_back(now);
        if (calls.size() == 2) throw std::runtime_error("a handler fails on purpose");
        return calls.size() == 1 ? now + 5s : transport::never;
    });
    engine.request_config_update();
    thread.run_for(1min);
    EXPECT_THAT(calls, ElementsAre(start, start + 5s, start + 6s));
}

using EngineDoorbells = SteppedEngine;

TEST_F(EngineDoorbells, AnIdleEngineSleepsUntilAFrameArrives) {
    for (std::size_t frames = 1; frames <= 3; ++frames) {
        EXPECT_EQ(thread.deadline(), transport::never);
        peer->send(send_to(a));
        thread.run();
        EXPECT_EQ(a.received, frames);
    }
}

TEST_F(EngineDoorbells, StayOffWhileTheApplicationPolls) {
    start_polling();
    peer->send(send_to(a));
    EXPECT_FALSE(engine.wait(transport::at_once));
    EXPECT_TRUE(application_polls());
    EXPECT_EQ(a.received, 1);
}

TEST_F(EngineDoorbells, TheThreadTakesOverAtItsNextCheckWhenPollingStops) {
    start_polling();
    peer->send(send_to(a));
    thread.run_for(policy::min_check_interval - 1ns);
    EXPECT_EQ(a.received, 0);
    thread.run_for(1ns);
    EXPECT_EQ(a.received, 1);
    EXPECT_EQ(thread.deadline(), transport::never);
}

TEST_F(EngineDoorbells, APollingSenderWakesTheThreadBeforeThat) {
    start_polling();
    peer->send(send_to(a));
    // The sender's first check notes what it has written, and its second where the reader stands.
    for (int check = 0; check < 2; ++check) {
        peer->ring().wake_if_stalled(now);
        thread.run_for(policy::unread_timeout);
        EXPECT_EQ(a.received, 0);
    }
    peer->ring().wake_if_stalled(now);
    thread.run();
    EXPECT_EQ(a.received, 1);
}

TEST_F(EngineDoorbells, AreArmedAtOnceWhenTheApplicationAsksForAnEvent) {
    start_polling();
    {
        const SharedObjectLock lock(object_lock);
        engine.progress().expect_sleep();
    }
    application_polls();  // as programs do, to close the race with arming their CQ
    for (std::size_t frames = 1; frames <= 2; ++frames) {
        peer->send(send_to(a));
        thread.run();
        EXPECT_EQ(a.received, frames);
    }
}

TEST_F(EngineDoorbells, AreNotNeededOnceAPostPollsForItsReply) {
    for (std::size_t round = 0; round < 5; ++round) {
        peer->send(send_to(a));
        {
            SharedObjectLock lock(object_lock);
            engine.progress().after_post_send(lock);
        }
        EXPECT_EQ(a.received, round < 3 ? round : round + 1) << "it takes three rounds to detect";
        thread.run();
    }
}

TEST_F(EngineDoorbells, BringBackARingThatWasTooIdleToBePolled) {
    std::list<Peer> others;
    while (others.size() < policy::always_watched_rings)
        others.emplace_back(settings, view, engine);
    for (const int round : {1, 2})
        engine.timers().schedule(b.qpn, start + round * policy::unwatch_interval);
    thread.run_for(1s);

    peer->send(send_to(a));
    EXPECT_FALSE(application_polls());
    thread.run();
    EXPECT_EQ(a.received, 1);
    peer->send(send_to(a));
    EXPECT_TRUE(application_polls());
}

TEST_F(EngineDoorbells, APeersLastFramesAreDeliveredAfterItHasGone) {
    start_polling();
    peer->send(send_to(a));
    peer.reset();
    thread.run();
    EXPECT_EQ(a.received, 1);
}

class EngineTurns : public SteppedEngine {
protected:
    /// Lets the peer read until all is sent. Returns the senders' names, one for each frame.
    std::string senders() {
        std::string names;
        for (std::size_t before = 1; before != names.size(); thread.run()) {
            before = names.size();
            for (const transport::Buffer& frame : peer->receive())
                names += static_cast<char>(frame[0]);
        }
        return names;
    }
    void fill_the_ring() {
        a.post(200);
        const SharedObjectLock lock(object_lock);
        engine.progress().serve_backlog();
    }
};

TEST_F(EngineTurns, QpsThatShareALinkSendEightyKibibytesInTurn) {
    a.post(30);
    b.post(30);
    application_polls();
    const auto run = [](std::size_t frames, char name) { return std::string(frames, name); };
    EXPECT_EQ(senders(), run(30, 'a') + run(30, 'b')) << "b has queued behind a's second turn";

    a.post(50);
    b.post(10);
    application_polls();
    EXPECT_EQ(senders(), run(40, 'a') + run(10, 'b') + run(10, 'a'));
}

TEST_F(EngineTurns, RoomInAFullRingWakesTheThread) {
    fill_the_ring();
    thread.run();
    EXPECT_GT(a.unsent, 0);
    EXPECT_EQ(thread.deadline(), transport::never);
    EXPECT_EQ(senders(), std::string(200, 'a'));
}

TEST_F(EngineTurns, AnAcknowledgementPassesTheQpsThatWait) {
    fill_the_ring();
    b.post(1, Traffic::acknowledgement);
    EXPECT_EQ(b.unsent, 0);
    EXPECT_GT(a.unsent, 0);
}

TEST_F(EngineTurns, AFullRingHoldsUpNoQpOnAnother) {
    Peer other(settings, view, engine);
    b.tx->set_destination(other.qpn(), 0);
    fill_the_ring();
    b.post(10);
    EXPECT_EQ(other.receive().size(), 10);
}

TEST_F(EngineTurns, FramesForAPeerThatHasGoneAreDropped) {
    fill_the_ring();
    peer.reset();
    thread.run();
    EXPECT_EQ(a.unsent, 0);
}

class EngineMulticast : public SteppedEngine {
protected:
    void attach(FakeQp& qp) {
        const ExclusiveObjectLock lock(object_lock);
        engine.attach(group, 0, qp);
    }
    void detach(FakeQp& qp) {
        const ExclusiveObjectLock lock(object_lock);
        engine.detach(group, 0, qp);
    }
    void send_to_group(const transport::IpAddress& destination) {
        peer->send(transport::build_frame({address, destination},
                                          {.destination_qp = transport::multicast_qp}));
        thread.run();
    }
    int subscribers() const {
        int count = 0;
        engine.membership().subscriptions().for_each_member(fabric::Subscriptions::tag_of(group, 0),
                                                            [&](fabric::MemberId) { ++count; });
        return count;
    }

    const transport::IpAddress group = transport::ip(address.is_v4() ? "239.0.0.1" : "ff0e::1");
};

TEST_F(EngineMulticast, EachAttachedQpGetsOneCopy) {
    attach(a);
    attach(b);
    send_to_group(group);
    detach(a);
    send_to_group(group);
    send_to_group(transport::ip(address.is_v4() ? "239.0.0.2" : "ff0e::2"));
    EXPECT_EQ(a.received, 1);
    EXPECT_EQ(b.received, 2);
}

TEST_F(EngineMulticast, TheProcessIsSubscribedOnceUntilItsLastQpDetaches) {
    attach(a);
    attach(b);
    EXPECT_EQ(subscribers(), 1);
    detach(a);
    EXPECT_EQ(subscribers(), 1);
    detach(b);
    EXPECT_EQ(subscribers(), 0);
}

class EngineTimeWait : public SteppedEngine {
protected:
    /// Destroys QP `a`, whose last acknowledgement was for PSN 9.
    EngineTimeWait() {
        const transport::Packet ack{
            .opcode = Opcode::acknowledge, .destination_qp = peer->qpn(), .psn = Psn(9)};
        const ExclusiveObjectLock lock(object_lock);
        engine.remove_qp(
            a.qpn, std::make_unique<TimeWaitQp>(*a.tx, transport::Route({address, address}), ack,
                                                [this](transport::Bytes) { ++frames_shown; }));
    }

    /// The PSNs that are acknowledged in response.
    std::vector<std::uint32_t> responses_to(Opcode opcode, std::uint32_t psn) {
        peer->send(frame_of({.opcode = opcode, .destination_qp = a.qpn, .psn = Psn(psn)}));
        thread.run();
        std::vector<std::uint32_t> psns;
        for (const transport::Packet& packet : peer->receive_packets()) {
            EXPECT_EQ(packet.opcode, Opcode::acknowledge);
            psns.push_back(packet.psn.value());
        }
        return psns;
    }
    std::uint64_t strays() {
        return engine.stats().process().ports[0].counters[fabric::Counter::stray];
    }
    /// Expired numbers are freed only when another QP is destroyed.
    void destroy(const FakeQp& qp) {
        const ExclusiveObjectLock lock(object_lock);
        engine.remove_qp(qp.qpn, nullptr);
    }

    int frames_shown = 0;
};

TEST_F(EngineTimeWait, ADestroyedQpAcknowledgesDuplicatesAndNothingNew) {
    EXPECT_THAT(responses_to(Opcode::send_only, 10), IsEmpty());
    EXPECT_EQ(strays(), 1);
    EXPECT_THAT(responses_to(Opcode::read_request, 8), IsEmpty());
    EXPECT_EQ(strays(), 2);
    EXPECT_THAT(responses_to(Opcode::send_only, 8), ElementsAre(9));
    EXPECT_EQ(strays(), 2);
    EXPECT_EQ(frames_shown, 1);
}

TEST_F(EngineTimeWait, LastsTwoSeconds) {
    thread.run_for(2s);
    destroy(b);
    EXPECT_THAT(responses_to(Opcode::send_only, 9), ElementsAre(9));
    thread.run_for(1ns);
    destroy(FakeQp(engine, 'c'));
    EXPECT_THAT(responses_to(Opcode::send_only, 9), IsEmpty());
}

}  // namespace
}  // namespace softhca::device
