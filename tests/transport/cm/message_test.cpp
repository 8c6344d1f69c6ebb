#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "tests/transport/cm/two_agents.hpp"
#include "tests/transport/wire/pcap.hpp"
#include "transport/cm/ip_service.hpp"
#include "transport/wire/ethernet.hpp"

namespace softhca::transport::cm {
namespace {

std::vector<Datagram> captured(const std::string& name) {
    std::vector<Datagram> datagrams;
    for (const Buffer& bytes :
         tests::read_pcap(SOFTHCA_TESTS_DIR "/transport/wire/captures/" + name + ".pcap")) {
        Frame frame;
        EXPECT_EQ(parse_frame(Bytes(bytes).subspan(EthernetHeader::size), frame),
                  ParseResult::valid);
        if (const auto datagram = mad::unwrap(frame)) datagrams.push_back(*datagram);
    }
    return datagrams;
}

template <typename Body>
Body body_of(const Datagram& datagram) {
    return std::get<Body>(message_of(datagram));
}

TEST(LinuxMessages, AreRebuiltByteForByte) {
    int count = 0;
    for (const char* name :
         {"cm-connect-disconnect", "cm-reject", "cm-reject-no-listener", "cm-sidr"}) {
        for (const Datagram& datagram : captured(name)) {
            EXPECT_EQ(present(Mad::parse(datagram.mad)).bytes(), datagram.mad) << name;
            ++count;
        }
    }
    EXPECT_EQ(count, 11);
}

TEST(LinuxMessages, RequestAndReplySayWhatTheApplicationsAskedFor) {
    const auto datagrams = captured("cm-connect-disconnect");
    const auto req = body_of<Req>(datagrams.at(0));
    EXPECT_EQ(ServicePort::from(req.service_id), (ServicePort{PortSpace::tcp, 7471}));
    EXPECT_EQ(req.qp, 0x2d);
    EXPECT_EQ(req.starting_psn, 0xfa6a9b);
    EXPECT_EQ(req.responder_resources, 2);
    EXPECT_EQ(req.initiator_depth, 3);
    EXPECT_EQ(req.retry_count, 6);
    EXPECT_EQ(req.rnr_retry_count, 5);
    EXPECT_EQ(req.mtu, 3);
    EXPECT_EQ(req.remote_response_timeout, 20);
    EXPECT_EQ(req.max_retries, 15);
    EXPECT_EQ(req.path.remote_gid, ip("198.51.100.2"));
    EXPECT_EQ(req.path.flow_label, 0xc26c6);
    EXPECT_EQ(req.path.ack_timeout, 19);

    const IpHeader header{ip("198.51.100.1"), ip("198.51.100.2"), 0xe789};
    EXPECT_EQ(IpHeader::parse(req.private_data), header);
    PrivateData<92> rebuilt{};
    header.write(rebuilt.data());
    put_private_data(MutableBytes(rebuilt).subspan(IpHeader::size), bytes_of("hello"));
    EXPECT_EQ(rebuilt, req.private_data);

    const auto rep = body_of<Rep>(datagrams.at(1));
    EXPECT_EQ(rep.qp, 0x6d);
    EXPECT_EQ(rep.starting_psn, 0xfb3437);
    EXPECT_EQ(rep.responder_resources, 3);
    EXPECT_EQ(rep.initiator_depth, 2);
    EXPECT_EQ(rep.rnr_retry_count, 5);
    EXPECT_EQ(text_of(rep.private_data), "world");
}

/// An agent in the place of the recorded server.
struct StandIn {
    StandIn(const std::string& name, CommunicationId first_id)
        : datagrams(captured(name)), agent({.ca_guid = 0x505445fffe1438c4, .first_id = first_id}) {}

    Event hear(std::size_t index) {
        agent.receive(datagrams.at(index), at_once);
        return present(agent.take_event());
    }
    void expect_to_say(std::size_t index) {
        const Datagram said = present(agent.take_datagram());
        EXPECT_EQ(said.mad, datagrams.at(index).mad);
        EXPECT_EQ(said.header.destination, datagrams.at(index).header.destination);
    }

    std::vector<Datagram> datagrams;
    Agent agent;
};

TEST(LinuxClient, IsAcceptedAndDisconnectedAsLinuxWouldDoIt) {
    StandIn server("cm-connect-disconnect", 0x6a29ce8f);
    const CommunicationId id = server.hear(0).id;
    Rep rep = body_of<Rep>(server.datagrams.at(1));
    rep.ca_guid = rep.local_id = rep.remote_id = 0;
    server.agent.accept(id, rep, at_once);
    server.expect_to_say(1);
    EXPECT_EQ(server.hear(2).kind, EventKind::established);
    EXPECT_EQ(server.hear(3).kind, EventKind::disconnected);
    server.agent.disconnect(id, at_once);
    server.expect_to_say(4);
}

TEST(LinuxClient, IsRejectedAsLinuxWouldDoIt) {
    StandIn unwilling("cm-reject", 0x6829ce8f);
    unwilling.agent.reject(unwilling.hear(0).id, bytes_of("sorry"), at_once);
    unwilling.expect_to_say(1);

    StandIn deaf("cm-reject-no-listener", 1);
    deaf.agent.reject_no_listener(deaf.hear(0).id);
    deaf.expect_to_say(1);
}

TEST(LinuxClient, LearnsAUdQpAsFromLinux) {
    StandIn server("cm-sidr", 1);
    SidrRep rep{.qp = 0x6e, .qkey = 0x01234567};
    put_private_data(rep.private_data, bytes_of("world"));
    server.agent.accept(server.hear(0).id, rep, at_once);
    server.expect_to_say(1);
}

TEST(Mads, OfAnotherSizeVersionClassMethodOrAttributeAreRejected) {
    const MadBytes valid = Mad{1, Rtu{}}.bytes();
    EXPECT_TRUE(Mad::parse(valid));
    EXPECT_FALSE(Mad::parse(Bytes(valid).first(mad_size - 1)));
    for (const auto& [offset, value] :
         {std::pair(0, 2), {1, 4}, {2, 1}, {3, 0x81}, {16, 1}, {17, 0x0f}, {17, 0x19}}) {
        MadBytes altered = valid;
        altered.at(static_cast<std::size_t>(offset)) = static_cast<std::uint8_t>(value);
        EXPECT_FALSE(Mad::parse(altered)) << "byte " << offset;
    }
}

TEST(Mads, FullOfNoiseLeaveNothingBehind) {
    std::mt19937 random(1);
    Agent agent({});
    for (int i = 0; i < 5000; ++i) {
        Datagram datagram{.header = {ip("198.51.100.1"), ip("198.51.100.2")}, .mad = Mad{}.bytes()};
        datagram.mad[17] = static_cast<std::uint8_t>(0x10 + random() % 10);
        for (auto& byte : MutableBytes(datagram.mad).subspan(24)) {
            byte = static_cast<std::uint8_t>(random());
        }
        agent.receive(datagram, at_once);
        while (const auto event = agent.take_event()) agent.destroy(event->id, at_once);
    }
    EXPECT_GT(agent.size(), 0);
    agent.tick(at_once + std::chrono::hours(1));
    EXPECT_EQ(agent.size(), 0);
}

TEST(Mads, TravelOverIpv6ToQp1WithItsQkeyOnly) {
    const Datagram sent{.header = {ip("2001:db8::1"), ip("2001:db8::2")},
                        .mad = Mad{7, Drep{1, 2}}.bytes()};
    const Buffer bytes = wrap(sent);
    Frame frame;
    ASSERT_EQ(parse_frame(bytes, frame), ParseResult::valid);
    EXPECT_EQ(frame.packet.source_qp, 1);
    const Datagram received = present(mad::unwrap(frame));
    EXPECT_EQ(received.header.source, sent.header.source);
    EXPECT_EQ(received.header.destination, sent.header.destination);
    EXPECT_EQ(received.mad, sent.mad);

    frame.packet.qkey = 0x11223344;
    EXPECT_FALSE(mad::unwrap(frame));
}

TEST(IpHeaders, CarryIpv6AndRefuseOtherVersions) {
    const IpHeader header{ip("2001:db8::1"), ip("2001:db8::2"), 50000};
    PrivateData<IpHeader::size> bytes{};
    header.write(bytes.data());
    EXPECT_EQ(IpHeader::parse(bytes), header);
    EXPECT_FALSE(IpHeader::parse(Bytes(bytes).first(IpHeader::size - 1)));
    bytes[1] = 0x50;
    EXPECT_FALSE(IpHeader::parse(bytes));
    EXPECT_FALSE(ServicePort::from(0x1000'0000'0106'0001));
}

TEST(IpHeaders, TakeMappedAddressesOnlyInPairs) {
    PrivateData<IpHeader::size> bytes{};
    IpHeader{ip("2001:db8::1"), ip("2001:db8::2")}.write(bytes.data());
    const IpHeader mapped{ip("198.51.100.1"), ip("198.51.100.2")};
    std::ranges::copy(mapped.source.bytes, &bytes[4]);
    EXPECT_FALSE(IpHeader::parse(bytes));
    std::ranges::copy(mapped.destination.bytes, &bytes[20]);
    EXPECT_EQ(IpHeader::parse(bytes), mapped);
}

}  // namespace
}  // namespace softhca::transport::cm
