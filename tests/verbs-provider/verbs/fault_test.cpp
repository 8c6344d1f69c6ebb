// Each kind of fault, as a program meets it.

#include <bit>

#include "os/text.hpp"
#include "tests/verbs-provider/verbs/support.hpp"

namespace softhca::tests {
namespace {

void inject(const std::string& spec) {
    change_faults({"add", "--seed", "1", spec});
}

/// Nothing repairs what faults do to UD, so its messages show that directly.
struct DatagramPair : Pair {
    static constexpr std::uint32_t most = 64;

    explicit DatagramPair(const Device& device)
        : Pair(device, {.capacity = {2 * most, 2 * most, 1, 1, 0}, .type = IBV_QPT_UD}),
          room(device, 64) {
        ibv_ah_attr vector = a.transition(IBV_QPS_RTR, b.address()).attributes.ah_attr;
        ah = own(ibv_create_ah(device.pd.get(), &vector));
        for (std::uint32_t i = 0; i < 2 * most; ++i) b.receive({room.all()});
    }

    void send(std::uint32_t number) const {
        a.perform(
            {.opcode = IBV_WR_SEND_WITH_IMM, .immediate = number, .to = {ah.get(), b.qp->qp_num}});
    }

    /// Sends the numbers from 1 to `count`, and returns what arrives up to `last`.
    std::vector<std::uint32_t> arrivals(std::uint32_t count, std::uint32_t last) const {
        for (std::uint32_t number = 1; number <= count; ++number) send(number);
        return arrivals_until(last);
    }
    std::vector<std::uint32_t> arrivals_until(std::uint32_t last) const {
        std::vector<std::uint32_t> numbers{b.next().imm_data};
        while (numbers.back() != last) numbers.push_back(b.next().imm_data);
        return numbers;
    }

    Buffer room;
    Handle<ibv_ah> ah;
};

class Faults : public VerbsTest {
protected:
    ibv_wc_status write_on(const Pair& pair) {
        return pair.a.perform({IBV_WR_RDMA_WRITE, {source.all()}, target.remote()}).status;
    }

    /// Under ThreadSanitizer, a program hears of new faults only from its first QP on.
    void start_listening() const { const Qp first(device); }

    Buffer source{device, 8 * 1024};
    Buffer target{device, 8 * 1024};
};

TEST_F(Faults, BefallTheFramesThatTheyPick) {
    struct Case {
        std::string spec;
        std::vector<std::uint32_t> arrivals;
    };
    const std::vector<Case> cases{
        {"drop,nth=2", {1, 3, 4, 5}},
        {"drop,every=2", {1, 3, 5}},
        {"drop,count=3", {4, 5}},
        {"drop,nth=2,dir=in", {1, 3, 4, 5}},
        {"duplicate,nth=2", {1, 2, 2, 3, 4, 5}},
        {"duplicate,nth=2,dir=in", {1, 2, 2, 3, 4, 5}},
        {"corrupt,nth=3", {1, 2, 4, 5}},
        {"corrupt,nth=3,dir=in", {1, 2, 4, 5}},
        {"rnr,nth=1", {2, 3, 4, 5}},
        {"delay=20ms,nth=2", {1, 2, 3, 4, 5}},
        {"delay=20ms,nth=2,dir=in", {1, 2, 3, 4, 5}},
        {"drop,type=rc", {1, 2, 3, 4, 5}},
        {"drop,opcode=write", {1, 2, 3, 4, 5}},
        {"drop,adapter=127.0.0.9", {1, 2, 3, 4, 5}},
        {"drop,peer=127.1.0.0/16", {1, 2, 3, 4, 5}},
        {"drop,qp=1", {1, 2, 3, 4, 5}},
        {"drop,after=1min", {1, 2, 3, 4, 5}},
        {"drop,nth=1,type=ud,opcode=send,adapter=softhca0,peer=127.0.0.0/8", {2, 3, 4, 5}},
    };
    for (const auto& [spec, arrivals] : cases) {
        const DatagramPair pair(device);
        inject(spec);
        EXPECT_EQ(pair.arrivals(5, 5), arrivals) << spec;
        change_faults({"clear"});
    }
    EXPECT_EQ(hw_counter("rx_icrc_encapsulated"), 2);
}

TEST_F(Faults, FramesThatNoFaultPicksAllArrive) {
    inject("drop,qp-index=99");
    Buffer out(device, 1 << 20);
    const Buffer in(device, 1 << 20);
    out.fill();
    const Pair pair(device, {.type = IBV_QPT_UC});
    pair.b.receive({in.all()});
    pair.a.post({IBV_WR_SEND, {out.all()}});
    EXPECT_THAT(pair.b.next(), Succeeded());
    EXPECT_EQ(in.bytes, out.bytes);
}

TEST_F(Faults, RetransmissionsDoNotShiftWhichFramesAreCounted) {
    inject("drop,every=3");
    const Pair pair(device, {.timeout = 13});
    for (int round = 0; round < 3; ++round) ASSERT_EQ(write_on(pair), IBV_WC_SUCCESS);
    EXPECT_EQ(hw_counter("injected_faults"), 3 * 8 / 3);
}

TEST_F(Faults, LaterFramesPassAReorderedOne) {
    DatagramPair pair(device);
    inject("reorder,nth=1,by=30s");
    EXPECT_THAT(pair.arrivals(3, 3), ElementsAre(2, 3));
    pair.a.qp.reset();  // what is on its way arrives all the same
    EXPECT_THAT(pair.arrivals_until(1), ElementsAre(1));
}

TEST_F(Faults, ADelayedRoundTripTakesAtLeastThatLongEachWay) {
    const Pair pair(device);
    inject("delay=25 ms");
    const auto start = std::chrono::steady_clock::now();
    EXPECT_EQ(write_on(pair), IBV_WC_SUCCESS);
    EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(50));
}

TEST_F(Faults, RcDeliversIntactThroughAllOfThemAndCountsItsRetransmissions) {
    inject("drop=5%; duplicate=5%; corrupt=5%; reorder=5%,by=100us; delay=50us,chance=5%");
    const Pair pair(device, {.timeout = 12});
    for (unsigned round = 1; round <= 8; ++round) {
        source.fill(round);
        ASSERT_EQ(write_on(pair), IBV_WC_SUCCESS);
        ASSERT_EQ(target.bytes, source.bytes);
    }
    EXPECT_GT(hw_counter("retrans_pkts"), 0);
    EXPECT_GT(hw_counter("injected_faults"), 0);
}

TEST(FaultSeeds, TheSameSeedHitsTheSameFramesOfEachQp) {
    // Each child's QPs have other numbers, but are its first and second.
    const auto survivors = [](const char* seed) {
        Peer child([=](const SideChannel& parent) {
            setenv("SOFTHCA_FAULT", "drop=50%,count=16", 1);
            setenv("SOFTHCA_SEED", seed, 1);
            const Device device;
            std::uint64_t bits = 0;
            for (const std::uint32_t number : DatagramPair(device).arrivals(63, 63)) {
                bits |= std::uint64_t{1} << number;
            }
            parent.tell(bits);
        });
        const auto bits = child.hear<std::uint64_t>();
        EXPECT_EQ(child.wait(), 0);
        return bits;
    };
    const std::uint64_t first = survivors("1");
    EXPECT_EQ(std::popcount(first), 63 - 16);
    EXPECT_EQ(survivors("1"), first);
    EXPECT_NE(survivors("2"), first);
}

TEST_F(Faults, APartitionUsesUpTheRetriesUntilItIsCleared) {
    const Messages messages;
    inject("partition=127.0.0.1");
    EXPECT_EQ(write_on(Pair(device, impatient)), IBV_WC_RETRY_EXC_ERR);
    EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("faults have hit")));
    change_faults({"clear"});
    EXPECT_EQ(write_on(Pair(device)), IBV_WC_SUCCESS);
}

TEST_F(Faults, AnRnrIsRetriedAsOftenAsTheQpAllows) {
    inject("rnr,count=2");
    for (const ibv_wc_status expected : {IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_SUCCESS}) {
        const Pair pair(device, {.rnr_retries = expected == IBV_WC_SUCCESS ? std::uint8_t{1}
                                                                           : std::uint8_t{0}});
        pair.b.receive();
        EXPECT_EQ(pair.a.perform({}).status, expected);
    }
}

TEST_F(Faults, AQpErrorRaisesItsEventAndFlushesOnlyThatQp) {
    const Pair pair(device);
    pair.b.receive({}, 7);
    inject(os::text("qp-error,qp=", os::Hex{pair.b.qp->qp_num}));
    const ibv_async_event event = next_async_event(device);
    EXPECT_EQ(event.event_type, IBV_EVENT_QP_FATAL);
    EXPECT_EQ(event.element.qp, pair.b.qp.get());
    EXPECT_THAT(pair.b.next(), Completed(IBV_WC_WR_FLUSH_ERR, 7));
    EXPECT_EQ(pair.a.state(), IBV_QPS_RTS);
}

TEST_F(Faults, AQpErrorCanWaitForAFrame) {
    inject("qp-error,nth=9,dir=out");
    const Pair pair(device);
    EXPECT_EQ(write_on(pair), IBV_WC_SUCCESS);  // eight frames
    EXPECT_EQ(write_on(pair), IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Faults, ACqOverrunTakesItsQpAlong) {
    const Pair pair(device);
    inject("cq-overrun,qp-index=1");
    const ibv_async_event event = next_async_event(device);
    EXPECT_EQ(event.event_type, IBV_EVENT_CQ_ERR);
    EXPECT_EQ(event.element.cq, pair.a.cq);
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_QP_FATAL);
    EXPECT_EQ(pair.a.state(), IBV_QPS_ERR);
}

TEST_F(Faults, APortThatIsDownCarriesNothingUntilItIsUpAgain) {
    const Pair patient(device, {.timeout = 16});
    inject("port-down");
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_PORT_ERR);
    EXPECT_EQ(device.port().state, IBV_PORT_DOWN);
    EXPECT_EQ(write_on(Pair(device, impatient)), IBV_WC_RETRY_EXC_ERR);

    inject("port-up");
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_PORT_ACTIVE);
    EXPECT_EQ(device.port().state, IBV_PORT_ACTIVE);
    EXPECT_EQ(write_on(patient), IBV_WC_SUCCESS);
}

TEST_F(Faults, AConnectionOutlastsAShortFlap) {
    inject("port-down,nth=3,for=10ms,dir=out");
    source.fill();
    EXPECT_EQ(write_on(Pair(device, {.timeout = 14})), IBV_WC_SUCCESS);
    EXPECT_EQ(target.bytes, source.bytes);
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_PORT_ERR);
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_PORT_ACTIVE);
}

TEST_F(Faults, AFlapRaisesBothEventsHoweverShortItIs) {
    start_listening();
    for (const char* flap :
         {"port-down,for=1ns", "port-down,after=5ms,for=1ns", "port-down,nth=1,for=1ns,dir=out"}) {
        inject(flap);
        EXPECT_EQ(write_on(Pair(device, {.timeout = 14})), IBV_WC_SUCCESS);
        EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_PORT_ERR) << flap;
        EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_PORT_ACTIVE) << flap;
    }
}

TEST_F(Faults, APortThatOneFaultTakesOverFromAnotherNeverComesUp) {
    Peer peer([](const SideChannel& test) {
        const Device own;
        const Qp listening(own);
        test.meet();
        EXPECT_EQ(next_async_event(own).event_type, IBV_EVENT_PORT_ERR);
        test.meet();
        EXPECT_EQ(next_async_event(own).event_type, IBV_EVENT_DEVICE_FATAL);
    });
    peer.meet();
    inject("port-down");
    peer.meet();
    peer.stop();
    inject("port-down,for=1min");
    change_faults({"clear", "1"});
    inject("fatal");
    peer.resume();
    EXPECT_EQ(peer.wait(), 0);
}

TEST_F(Faults, AfterAFatalEventObjectsCanOnlyBeDestroyedAndTheDeviceOpenedAnew) {
    const Pair pair(device);
    pair.b.receive({}, 7);
    inject("fatal");
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_DEVICE_FATAL);
    EXPECT_THAT(pair.b.next(), Completed(IBV_WC_WR_FLUSH_ERR, 7));
    EXPECT_EQ(error_of(ibv_alloc_pd(device.context.get())), EIO);

    const Device again;
    const Pair fresh(again);
    EXPECT_THAT(fresh.a.perform({IBV_WR_RDMA_WRITE}), Succeeded());
}

TEST_F(Faults, ARemovedDeviceCannotBeOpenedUntilItIsBack) {
    start_listening();
    inject("remove");
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_DEVICE_FATAL);
    EXPECT_EQ(ibv_open_device(device.context->device), nullptr);
    change_faults({"clear"});
    EXPECT_EQ(Device().port().state, IBV_PORT_ACTIVE);
    EXPECT_EQ(error_of(ibv_alloc_pd(device.context.get())), EIO);
}

TEST_F(Faults, AChangeOfAddressBreaksOldConnectionsButNotNewOnes) {
    const Pair old(device, impatient);
    inject("address-change=127.0.0.9");
    EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_GID_CHANGE);
    EXPECT_EQ(old.a.address().gid.raw[15], 9);
    EXPECT_EQ(write_on(old), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_on(Pair(device)), IBV_WC_SUCCESS);
}

TEST_F(Faults, TheNthCallOfAVerbFailsWithItsErrno) {
    const Pair pair(device);
    inject("fail=reg_mr,nth=2,errno=EAGAIN; fail=post_recv,nth=2; fail=poll_cq,nth=1,errno=EIO");
    const auto register_memory = [&] {
        return ibv_reg_mr(device.pd.get(), source.bytes.data(), 8, 0);
    };
    own(register_memory());
    EXPECT_EQ(error_of(register_memory()), EAGAIN);
    own(register_memory());
    for (const Qp* qp : {&pair.a, &pair.b}) {
        for (const int error : {0, ENOMEM, 0}) EXPECT_EQ(qp->try_receive(), error);
    }
    ibv_wc completion{};
    EXPECT_EQ(ibv_poll_cq(pair.a.cq, 1, &completion), -EIO);
    EXPECT_EQ(ibv_poll_cq(pair.a.cq, 1, &completion), 0);
}

TEST_F(Faults, TheVerbsThatLibibverbsSendsToTheKernelFailToo) {
    start_listening();
    inject("fail=create_comp_channel,errno=EMFILE; fail=query_gid,nth=1");
    EXPECT_EQ(error_of(ibv_create_comp_channel(device.context.get())), EMFILE);
    ibv_gid_entry entry{};
    EXPECT_EQ(ibv_query_gid_ex(device.context.get(), 1, 0, &entry, 0), ENOMEM);
    EXPECT_EQ(ibv_query_gid_ex(device.context.get(), 1, 0, &entry, 0), 0);
}

TEST_F(Faults, ARequestTimesOutAfterTheEarlierOnes) {
    const Pair pair(device, impatient);
    inject("request-timeout,qp-index=1,opcode=write-first,dir=out,nth=2");
    EXPECT_EQ(write_on(pair), IBV_WC_SUCCESS);
    EXPECT_EQ(write_on(pair), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_on(Pair(device)), IBV_WC_SUCCESS);
}

TEST_F(Faults, ACallThatTriggersAFaultMeetsItAtOnce) {
    const Pair pair(device);
    inject("qp-error,call=query_port,nth=2,qp-index=1");
    ibv_port_attr port{};
    ASSERT_EQ(ibv_query_port(device.context.get(), 1, &port), 0);
    EXPECT_EQ(write_on(pair), IBV_WC_SUCCESS);
    ASSERT_EQ(ibv_query_port(device.context.get(), 1, &port), 0);
    EXPECT_EQ(write_on(pair), IBV_WC_WR_FLUSH_ERR);

    inject("port-down,call=query_port");
    ASSERT_EQ(ibv_query_port(device.context.get(), 1, &port), 0);
    EXPECT_EQ(port.state, IBV_PORT_DOWN);
}

TEST_F(Faults, LowerLimitsAreAdvertisedAndEnforced) {
    start_listening();
    inject("max_pd=1; max_cqe=8; max_mr_size=4096; max_qp_wr=4");
    EXPECT_EQ(device.limits().max_pd, 1);
    EXPECT_EQ(device.limits().max_cqe, 8);
    EXPECT_EQ(error_of(ibv_alloc_pd(device.context.get())), ENOMEM);
    EXPECT_EQ(error_of(ibv_create_cq(device.context.get(), 9, nullptr, nullptr, 0)), EINVAL);
    EXPECT_EQ(error_of(ibv_reg_mr(device.pd.get(), source.bytes.data(), 4097, 0)), EINVAL);
    EXPECT_ANY_THROW(Qp(device, {.capacity = {5, 4, 1, 1, 0}, .cq_entries = 8}));
    EXPECT_NO_THROW(Qp(device, {.capacity = {4, 4, 1, 1, 0}, .cq_entries = 8}));
}

TEST(Failover, AProgramGoesOnOverItsSecondAdapterWhenTheFirstPortGoesDown) {
    if (rerun_with({"--address", "127.0.0.2", "--address", "127.0.0.3", "--fault",
                    "port-down,adapter=127.0.0.2,nth=6,dir=out"})) {
        return;
    }
    constexpr std::uint32_t total = 10;
    constexpr QpOptions options{.timeout = 13, .retries = 2};
    Peer receiver([&](const SideChannel& sender) {
        unsetenv("SOFTHCA_FAULT");
        setenv("SOFTHCA_ADDRESS", "127.0.0.4", 1);
        const Device device;
        const Qp first(device, options);
        const Qp second(device, {.shared_cq = first.cq});
        for (const Qp* qp : {&first, &second}) {
            sender.connect(*qp);
            for (std::uint32_t i = 0; i < total; ++i) qp->receive();
        }
        sender.meet();
        for (std::uint32_t number = 0; number < total; ++number) {
            const ibv_wc message = first.next();
            EXPECT_EQ(message.imm_data, number);
            EXPECT_EQ(message.qp_num, (number < 5 ? first : second).qp->qp_num);
        }
        sender.meet();
    });
    const std::array adapters{Device(0), Device(1)};
    const std::array rails{Qp(adapters[0], options), Qp(adapters[1])};
    for (const Qp& rail : rails) receiver.connect(rail);
    receiver.meet();

    std::size_t rail = 0;
    for (std::uint32_t number = 0; number < total;) {
        const Request message{.opcode = IBV_WR_SEND_WITH_IMM, .immediate = number};
        if (rails.at(rail).perform(message).status == IBV_WC_SUCCESS) {
            ++number;
        } else {
            EXPECT_EQ(next_async_event(adapters[rail++]).event_type, IBV_EVENT_PORT_ERR);
        }
    }
    receiver.meet();
    EXPECT_EQ(receiver.wait(), 0);
    EXPECT_EQ(adapters[0].port().state, IBV_PORT_DOWN);
    EXPECT_EQ(adapters[1].port().state, IBV_PORT_ACTIVE);
}

TEST(Explanations, ARequesterLearnsWhyAnotherProcessRefusedIt) {
    Peer target([](const SideChannel& requester) {
        const Device device;
        const Buffer region(device, 64);
        const Qp qp(device);
        requester.connect(qp);
        requester.tell(region.remote(8));
        requester.meet();
    });
    const Device device;
    const Buffer source(device, 64);
    const Qp qp(device);
    target.connect(qp);
    const auto remote = target.hear<Remote>();
    const Messages messages;
    EXPECT_THAT(qp.perform({IBV_WR_RDMA_WRITE, {source.all()}, remote}),
                Completed(IBV_WC_REM_ACCESS_ERR));
    EXPECT_THAT(messages.lines(),
                ElementsAre(AllOf(HasSubstr("remote access error"),
                                  HasSubstr(os::text("end 8 bytes past the region with key ",
                                                     os::Hex{remote.key})))));
    target.meet();
}

TEST_F(Faults, ARequesterLearnsWhyItsPeerIsSilent) {
    inject("delay=1us");  // which is not to blame
    const auto complaint = [&](const std::function<void(Pair&)>& spoil) {
        Pair pair(device, impatient);
        spoil(pair);
        const Messages messages;
        EXPECT_EQ(write_on(pair), IBV_WC_RETRY_EXC_ERR);
        return messages.lines().at(0);
    };
    EXPECT_THAT(complaint([](Pair& pair) { pair.b.qp.reset(); }), HasSubstr("does not exist"));
    EXPECT_THAT(complaint([](Pair& pair) { pair.b.enter(IBV_QPS_ERR); }), HasSubstr("is in ERR"));
}

}  // namespace
}  // namespace softhca::tests
