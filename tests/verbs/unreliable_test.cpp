// UD, multicast and UC, and the states through which each type of QP goes.
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <unistd.h>

#include <cstring>

#include "tests/verbs/support.hpp"

namespace softhca::tests {
namespace {

constexpr std::size_t grh_size = sizeof(ibv_grh);
constexpr std::uint32_t group_qpn = 0xffffff;

ibv_gid gid_from(const char* text) {
    ibv_gid gid{};
    if (inet_pton(AF_INET6, text, gid.raw) != 1) must(EINVAL, text);
    return gid;
}

ibv_ah_attr vector_to(const ibv_gid& gid, std::uint8_t source_index = 1) {
    return {.grh = {.dgid = gid, .sgid_index = source_index, .hop_limit = 9, .traffic_class = 0x60},
            .is_global = 1,
            .port_num = 1};
}

Handle<ibv_ah> create_ah(ibv_pd* pd, ibv_ah_attr vector) {
    return own(ibv_create_ah(pd, &vector));
}

/// A UD QP in RTS, with room for one datagram.
struct Mailbox : Qp {
    explicit Mailbox(const Device& device, ibv_srq* srq = nullptr)
        : Qp(device, {.type = IBV_QPT_UD, .srq = srq}),
          inbox(device, grh_size + 4096),
          ah(create_ah(device.pd.get(), vector_to(address().gid))) {
        connect({});
    }

    Addressee addressee() const { return {ah.get(), qp->qp_num}; }
    void expect(std::uint64_t id = 0) const { receive({inbox.all()}, id); }
    void send(const Addressee& to, std::uint32_t immediate) const {
        EXPECT_THAT(perform({.opcode = IBV_WR_SEND_WITH_IMM, .immediate = immediate, .to = to}),
                    Succeeded());
    }

    Buffer inbox;
    Handle<ibv_ah> ah;
};

class Datagrams : public VerbsTest {
protected:
    /// Returns once all that `a` has sent has been delivered or dropped.
    void await_earlier_ones() {
        a.expect();
        a.post({.flags = 0, .to = a.addressee()});
        EXPECT_EQ(a.next().opcode, IBV_WC_RECV);
    }

    Mailbox a{device};
    Mailbox b{device};
};

TEST_F(Datagrams, ArriveBehindFortyHeaderBytesAndNameTheirSender) {
    Buffer letter(device, 4096);
    letter.fill();
    b.expect(7);
    a.post({.opcode = IBV_WR_SEND_WITH_IMM,
            .local = {letter.all()},
            .immediate = 0x01020304,
            .to = b.addressee()});
    const ibv_wc arrival = b.next();
    EXPECT_THAT(arrival, Succeeded(7));
    EXPECT_EQ(arrival.byte_len, grh_size + 4096);
    EXPECT_EQ(arrival.wc_flags, IBV_WC_GRH | IBV_WC_WITH_IMM);
    EXPECT_EQ(arrival.imm_data, 0x01020304);
    EXPECT_EQ(arrival.src_qp, a.qp->qp_num);
    EXPECT_EQ(Data(b.inbox.bytes.begin() + grh_size, b.inbox.bytes.end()), letter.bytes);
}

TEST(DatagramHeader, CarriesTrafficClassAndHopLimitAndLeadsBackToTheSender) {
    if (rerun_with({"--address", "127.0.0.2", "--address", "127.0.0.3"})) return;
    const Device first(0), second(1);
    const Mailbox client(first);
    Mailbox server(second);
    for (std::uint8_t index = 0; index < 2; ++index) {
        ibv_gid gid{};
        ASSERT_EQ(ibv_query_gid(second.context.get(), 1, index, &gid), 0);
        const auto there = create_ah(first.pd.get(), vector_to(gid, index));
        server.expect();
        client.send({there.get(), server.qp->qp_num}, 1);
        ibv_wc arrival = server.next();
        ibv_grh header{};
        std::memcpy(&header, server.inbox.bytes.data(), grh_size);
        if (index == 0) {
            EXPECT_EQ(ntohl(header.version_tclass_flow) >> 20, 0x660);
            EXPECT_EQ(header.hop_limit, 9);
        } else {
            EXPECT_EQ(std::memcmp(gid.raw, gid_from("::ffff:127.0.0.3").raw, sizeof gid), 0);
            iphdr ip{};
            std::memcpy(&ip, &server.inbox.bytes[grh_size - sizeof ip], sizeof ip);
            EXPECT_EQ(ip.tos, 0x60);
            EXPECT_EQ(ip.ttl, 9);
            EXPECT_EQ(ip.saddr, inet_addr("127.0.0.2"));
        }
        const auto back = own(ibv_create_ah_from_wc(second.pd.get(), &arrival, &header, 1));
        client.expect();
        server.send({back.get(), arrival.src_qp}, 2);
        EXPECT_EQ(client.next().imm_data, 2);
    }
}

TEST_F(Datagrams, WithoutAReceiveOrWithTheWrongQpOrQkeyAreDroppedSilently) {
    a.send(b.addressee(), 1);
    await_earlier_ones();
    b.expect();
    a.send({b.ah.get(), b.qp->qp_num, usual_qkey + 1}, 2);
    a.send({b.ah.get(), 0xabcdef}, 3);
    a.send({b.ah.get(), b.qp->qp_num, 0x80000000}, 4);  // which selects the sender's own Q_Key
    EXPECT_EQ(b.next().imm_data, 4);
}

TEST_F(Datagrams, AreIgnoredByAQpInInitOrOfAnotherType) {
    const Qp early(device, {.type = IBV_QPT_UD});
    early.enter(IBV_QPS_INIT);
    const Pair connected(device);
    for (const Qp* deaf : {&early, &connected.b}) {
        deaf->receive({b.inbox.all()});
        a.send({b.ah.get(), deaf->qp->qp_num}, 1);
        await_earlier_ones();
        EXPECT_THAT(completions_in(deaf->cq), IsEmpty());
    }
}

TEST_F(Datagrams, ShortBufferFailsOnlyTheReceiver) {
    b.receive({b.inbox.part(0, grh_size + 7)});
    EXPECT_THAT(a.perform({.local = {a.inbox.part(0, 8)}, .to = b.addressee()}), Succeeded());
    EXPECT_THAT(b.next(), Completed(IBV_WC_LOC_LEN_ERR));
    EXPECT_EQ(a.state(), IBV_QPS_RTS);
}

TEST_F(Datagrams, OverlongOneStopsSendsButNotReceivesUntilTheQpReturnsToRts) {
    EXPECT_THAT(a.perform({.local = {a.inbox.part(0, 4097)}, .to = b.addressee()}),
                Completed(IBV_WC_LOC_LEN_ERR));
    EXPECT_EQ(a.state(), IBV_QPS_SQE);
    EXPECT_THAT(a.perform({.to = b.addressee()}), Completed(IBV_WC_WR_FLUSH_ERR));
    a.expect(1);
    b.send(a.addressee(), 0);
    EXPECT_THAT(a.next(), Succeeded(1));

    ASSERT_EQ(a.try_modify({{IBV_QPS_RTS}, IBV_QP_STATE}), 0);
    b.expect(2);
    a.send(b.addressee(), 0);
    EXPECT_THAT(b.next(), Succeeded(2));
}

TEST_F(Datagrams, NeedASendOpcodeAndAnAddressHandleOfTheirOwnPd) {
    const auto other_pd = own(ibv_alloc_pd(device.context.get()));
    const auto foreign = create_ah(other_pd.get(), vector_to(b.address().gid));
    EXPECT_EQ(ibv_dealloc_pd(other_pd.get()), EBUSY);
    EXPECT_THAT(a.perform({.to = {foreign.get(), b.qp->qp_num}}), Completed(IBV_WC_LOC_QP_OP_ERR));
    EXPECT_THAT(b.perform({.opcode = IBV_WR_RDMA_WRITE, .to = a.addressee()}),
                Completed(IBV_WC_LOC_QP_OP_ERR));
}

TEST_F(Datagrams, AddressHandleNeedsAGlobalRouteAPortAndASourceGid) {
    std::vector spoilt(3, vector_to(a.address().gid));
    spoilt[0].is_global = 0;
    spoilt[1].port_num = 2;
    spoilt[2].grh.sgid_index = 200;
    for (ibv_ah_attr& vector : spoilt) {
        EXPECT_EQ(error_of(ibv_create_ah(device.pd.get(), &vector)), EINVAL);
    }
}

TEST_F(Datagrams, TakeReceivesFromAnSrq) {
    const auto srq = create_srq(device.pd.get());
    const Mailbox shared(device, srq.get());
    ASSERT_EQ(try_receive(srq.get(), {shared.inbox.all()}, 3), 0);
    a.send(shared.addressee(), 0);
    EXPECT_THAT(shared.next(), Succeeded(3));
}

/// A QP's attachment to a multicast group.
class Attached {
public:
    Attached(const Qp& qp, const ibv_gid& group) : qp_(qp.qp.get()), group_(group) {
        must(ibv_attach_mcast(qp_, &group_, 0), "ibv_attach_mcast");
    }
    Attached(const Attached&) = delete;
    ~Attached() { EXPECT_EQ(ibv_detach_mcast(qp_, &group_, 0), 0); }

private:
    ibv_qp* qp_;
    ibv_gid group_;
};

class Multicast : public VerbsTest {
protected:
    /// Tells its address, and then the immediate of the first datagram.
    void listen(const SideChannel& test) const {
        const Mailbox mailbox(device);
        const Attached attached(mailbox, group);
        mailbox.expect();
        test.tell(mailbox.address());
        test.tell(mailbox.next().imm_data);
    }

    const ibv_gid group = gid_from("ff0e::db8:0:1");
    const Handle<ibv_ah> group_ah = create_ah(device.pd.get(), vector_to(group));
    const Addressee everyone{group_ah.get(), group_qpn};
};

TEST_F(Multicast, ReachesEachAttachedQpOfEveryProcessOnce) {
    const Peer peer([&](const SideChannel& test) { listen(test); });
    const Mailbox sender(device), member(device), outsider(device);
    const Attached attached(member, group);
    const Attached elsewhere(outsider, gid_from("ff0e::db8:0:2"));
    ASSERT_EQ(ibv_attach_mcast(member.qp.get(), &group, 0), 0);
    member.expect();
    member.expect();
    outsider.expect();
    peer.hear<QpAddress>();

    sender.send(everyone, 1);
    sender.send(member.addressee(), 2);
    sender.send(outsider.addressee(), 3);
    EXPECT_EQ(peer.hear<std::uint32_t>(), 1);
    EXPECT_EQ(member.next().imm_data, 1);
    EXPECT_EQ(member.next().imm_data, 2);
    EXPECT_EQ(outsider.next().imm_data, 3);
}

TEST_F(Multicast, AttachmentKeepsAQpAliveAndEndsWithDetaching) {
    const Mailbox sender(device), member(device);
    member.expect();
    member.expect();
    {
        const Attached attached(member, group);
        EXPECT_EQ(ibv_destroy_qp(member.qp.get()), EBUSY);
        sender.send(everyone, 1);
        EXPECT_EQ(member.next().imm_data, 1);
    }
    EXPECT_EQ(ibv_detach_mcast(member.qp.get(), &group, 0), EINVAL);
    sender.send(everyone, 2);
    sender.send(member.addressee(), 3);
    EXPECT_EQ(member.next().imm_data, 3);
}

TEST_F(Multicast, IsForUdQpsAndGroupAddressesOnly) {
    const Mailbox mailbox(device);
    const ibv_gid unicast = mailbox.address().gid;
    EXPECT_EQ(ibv_attach_mcast(mailbox.qp.get(), &unicast, 0), EINVAL);
    EXPECT_EQ(ibv_attach_mcast(Qp(device).qp.get(), &group, 0), EINVAL);
}

TEST_F(Multicast, StoppedPeerLosesDatagramsAndHoldsUpNobody) {
    const Peer peer([&](const SideChannel& test) { listen(test); });
    const Mailbox sender(device), bystander(device);
    const Addressee sleeper{sender.ah.get(), peer.hear<QpAddress>().qpn};
    peer.stop();
    // Far more than a ring holds, and more than could each wait their turn within the time limit.
    for (const Addressee& to : {sleeper, everyone}) {
        for (int i = 0; i < 2000; ++i) {
            ASSERT_THAT(sender.perform({.local = {sender.inbox.part(0, 4096)}, .to = to}),
                        Succeeded());
        }
    }
    bystander.expect();
    sender.send(bystander.addressee(), 1);
    EXPECT_EQ(bystander.next().imm_data, 1);
}

TEST_F(Multicast, StoppedListenerDoesNotCostTheOthersADatagram) {
    const Peer peer([&](const SideChannel& test) { listen(test); });
    const Mailbox sender(device), member(device);
    const Attached attached(member, group);
    peer.hear<QpAddress>();
    peer.stop();
    for (int i = 0; i < 2000; ++i) {
        member.expect(i);
        sender.perform({.local = {sender.inbox.part(0, 4096)}, .to = everyone});
        ASSERT_THAT(member.next(), Succeeded(i));
    }
}

class Uc : public VerbsTest {
protected:
    Uc() { source.fill(); }

    /// Returns once all that has been sent has been delivered or dropped.
    void await_earlier_ones() {
        const Pair other(device);
        EXPECT_THAT(other.a.perform({IBV_WR_RDMA_WRITE}), Succeeded());
    }

    Pair pair{device, {.type = IBV_QPT_UC}};
    Buffer source{device, 5000};
    Buffer target{device, 5000};
};

TEST_F(Uc, CarriesSendsAndWritesOfManyPackets) {
    pair.b.receive({target.all()}, 1);
    EXPECT_THAT(pair.a.perform({IBV_WR_SEND, {source.all()}}), Succeeded());
    EXPECT_THAT(pair.b.next(), Succeeded(1));
    EXPECT_EQ(target.bytes, source.bytes);

    source.fill(2);
    pair.b.receive();
    pair.a.post({IBV_WR_RDMA_WRITE_WITH_IMM, {source.all()}, target.remote()});
    EXPECT_EQ(pair.b.next().byte_len, 5000);
    EXPECT_EQ(target.bytes, source.bytes);
}

TEST_F(Uc, DropsWhatItCannotPlaceAndTellsNobody) {
    EXPECT_THAT(pair.a.perform({IBV_WR_SEND, {source.all()}}), Succeeded());
    EXPECT_THAT(pair.a.perform({IBV_WR_RDMA_WRITE, {source.all()}, target.remote(1)}), Succeeded());
    await_earlier_ones();
    EXPECT_TRUE(target.is_zero());
    pair.b.receive({target.all()});
    pair.a.post({IBV_WR_SEND, {source.part(0, 3)}});
    EXPECT_EQ(pair.b.next().byte_len, 3);
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

TEST_F(Uc, DiscardsABrokenMessageAndStartsAfreshAtAnyPsn) {
    const std::size_t page = getpagesize();
    const SparseBuffer room(device, 2 * page);
    pair.b.receive({room.part(0, 2 * page)}, 1);
    await_earlier_ones();
    SparseBuffer torn(device, 2 * page);
    torn.truncate(page);
    EXPECT_THAT(pair.a.perform({IBV_WR_SEND, {torn.part(0, 2 * page)}}),
                Completed(IBV_WC_LOC_PROT_ERR));

    pair.a.enter(IBV_QPS_RESET);
    pair.a.connect(pair.b.address());
    pair.a.post({IBV_WR_SEND, {source.all()}});
    const ibv_wc arrival = pair.b.next();
    EXPECT_THAT(arrival, Succeeded(1));
    EXPECT_EQ(Data(room.bytes, room.bytes + arrival.byte_len), source.bytes);
}

TEST_F(Uc, HasNoReadsOrAtomicsAndGoesOnReceivingAfterOne) {
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
        EXPECT_THAT(pair.a.perform({opcode, {target.part(0, 8)}, source.remote()}),
                    Completed(IBV_WC_LOC_QP_OP_ERR));
        EXPECT_EQ(pair.a.state(), IBV_QPS_SQE);
        pair.a.receive({}, 1);
        pair.b.post({});
        EXPECT_THAT(pair.a.next(), Succeeded(1));
        ASSERT_EQ(pair.a.try_modify({{IBV_QPS_RTS}, IBV_QP_STATE}), 0);
    }
}

TEST_F(Uc, DroppedWriteIsNotBlamedForALaterError) {
    pair.a.perform({IBV_WR_RDMA_WRITE, {source.all()}, {}});
    await_earlier_ones();
    const Messages messages;
    pair.b.perform({IBV_WR_RDMA_READ});
    EXPECT_THAT(messages.lines(), ElementsAre(::testing::Not(HasSubstr("key"))));
}

TEST_F(Uc, ReceiveThatIsTooSmallFailsOnlyTheReceiver) {
    pair.b.receive({target.part(0, 4999)});
    EXPECT_THAT(pair.a.perform({IBV_WR_SEND, {source.all()}}), Succeeded());
    EXPECT_THAT(pair.b.next(), Completed(IBV_WC_LOC_LEN_ERR));
    EXPECT_EQ(pair.b.state(), IBV_QPS_ERR);
}

TEST(UcToAStoppedPeer, WaitsAndLosesNothing) {
    const Device device;
    constexpr std::size_t size = 1 << 20;
    Peer peer([&](const SideChannel& test) {
        const Qp qp(device, {.type = IBV_QPT_UC});
        const Buffer room(device, size);
        test.connect(qp);
        qp.receive({room.all()});
        test.meet();
        EXPECT_EQ(qp.next().byte_len, size);
    });
    const Qp qp(device, {.type = IBV_QPT_UC});
    const Buffer message(device, size);
    peer.connect(qp);
    peer.meet();
    peer.stop();
    qp.post({IBV_WR_SEND, {message.all()}});
    EXPECT_THAT(Pair(device).a.perform({IBV_WR_RDMA_WRITE}), Succeeded());
    EXPECT_THAT(completions_in(qp.cq), IsEmpty());
    peer.resume();
    EXPECT_THAT(qp.next(), Succeeded());
    EXPECT_EQ(peer.wait(), 0);
}

class EachQpType : public VerbsTest, public ::testing::WithParamInterface<ibv_qp_type> {
protected:
    /// Tries each attribute missing and each surplus, and then makes the transition with all.
    void step(ibv_qp_state to, int optional) {
        const ibv_qp_state from = qp.state();
        SCOPED_TRACE(::testing::Message() << "from state " << from << " to " << to);
        Transition change = qp.transition(to, qp.address());
        change.attributes.cur_qp_state = from;
        if (from >= IBV_QPS_RTS || from == to) change.mask = IBV_QP_STATE;
        for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
            if ((bit & optional) != 0) continue;
            EXPECT_EQ(qp.try_modify({change.attributes, change.mask ^ bit}), EINVAL) << bit;
            ASSERT_EQ(qp.state(), from);
        }
        change.mask |= optional & ~IBV_QP_ALT_PATH;
        EXPECT_EQ(qp.try_modify(change), 0);
        EXPECT_EQ(qp.state(), to);
    }

    static int by_type(int ud, int uc, int more_for_rc = 0) {
        if (GetParam() == IBV_QPT_UD) return ud;
        return GetParam() == IBV_QPT_UC ? uc : uc | more_for_rc;
    }

    Qp qp{device, {.type = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(, EachQpType, ::testing::Values(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD));

TEST_P(EachQpType, TakesExactlyTheAttributesOfEachTransition) {
    const Messages unheard;
    const int rights = by_type(IBV_QP_QKEY, IBV_QP_ACCESS_FLAGS);
    const int migration = by_type(0, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE, IBV_QP_MIN_RNR_TIMER);
    const int running = IBV_QP_CUR_STATE | rights | migration;
    step(IBV_QPS_INIT, 0);
    step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights);
    step(IBV_QPS_RTR, IBV_QP_PKEY_INDEX | rights | by_type(0, IBV_QP_ALT_PATH));
    step(IBV_QPS_RTS, running);
    step(IBV_QPS_RTS, running);
    step(IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
    step(IBV_QPS_SQD,
         IBV_QP_PKEY_INDEX | rights | migration |
             by_type(0, IBV_QP_AV,
                     IBV_QP_PORT | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                         IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC));
    step(IBV_QPS_RTS, running);
    if (GetParam() != IBV_QPT_RC) {
        qp.perform({IBV_WR_RDMA_READ});
        ASSERT_EQ(qp.state(), IBV_QPS_SQE);
        step(IBV_QPS_RTS, IBV_QP_CUR_STATE | rights);
    }
    step(IBV_QPS_ERR, 0);
    step(IBV_QPS_RESET, 0);
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

TEST_P(EachQpType, CutsPsnsTo24BitsAndKeepsItsStateUnlessToldOtherwise) {
    qp.enter(IBV_QPS_INIT);
    EXPECT_EQ(qp.try_modify({{IBV_QPS_ERR}, IBV_QP_PKEY_INDEX}), 0);
    qp.enter(IBV_QPS_RTR, qp.address());
    Transition change = qp.transition(IBV_QPS_RTS);
    change.attributes.sq_psn = 0xff123456;
    ASSERT_EQ(qp.try_modify(change), 0);
    EXPECT_EQ(qp.query().sq_psn, 0x123456);
}

TEST_P(EachQpType, RefusesWorkInResetAndHoldsSendsBackUntilRts) {
    const Buffer room(device, grh_size);
    const auto ah = create_ah(device.pd.get(), vector_to(qp.address().gid));
    const Request to_itself{.flags = 0, .to = {ah.get(), qp.qp->qp_num}};
    EXPECT_EQ(qp.try_receive(), EINVAL);
    EXPECT_EQ(qp.try_post(to_itself), EINVAL);
    qp.enter(IBV_QPS_INIT);
    qp.receive({room.all()}, 1);
    qp.post(to_itself);
    qp.enter(IBV_QPS_RTR, qp.address());
    EXPECT_THAT(completions_in(qp.cq), IsEmpty());
    qp.enter(IBV_QPS_RTS);
    EXPECT_THAT(qp.next(), Succeeded(1));
}

TEST_P(EachQpType, HoldsSendsBackInSqdAndFlushesThemInErr) {
    qp.connect(qp.address());
    qp.enter(IBV_QPS_SQD);
    qp.post({.id = 1});
    qp.receive({}, 2);
    EXPECT_THAT(completions_in(qp.cq), IsEmpty());
    qp.enter(IBV_QPS_ERR);
    EXPECT_THAT(completions_in(qp.cq),
                ElementsAre(Completed(IBV_WC_WR_FLUSH_ERR, 1), Completed(IBV_WC_WR_FLUSH_ERR, 2)));
}

TEST_P(EachQpType, AnnouncesItsFirstPacketInRtrIfItIsConnected) {
    const Qp sender(device, {.type = GetParam()});
    const Buffer room(device, grh_size);
    const auto ah = create_ah(device.pd.get(), vector_to(qp.address().gid));
    sender.connect(qp.address());
    qp.enter(IBV_QPS_INIT);
    qp.enter(IBV_QPS_RTR, sender.address());
    qp.receive({room.all()});
    sender.post({.to = {ah.get(), qp.qp->qp_num}});
    EXPECT_THAT(qp.next(), Succeeded());
    if (GetParam() != IBV_QPT_UD) {
        EXPECT_EQ(next_async_event(device).event_type, IBV_EVENT_COMM_EST);
    }
    EXPECT_FALSE(is_readable(device.context->async_fd));
}

}  // namespace
}  // namespace softhca::tests
