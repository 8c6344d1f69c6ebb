#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <thread>

#include "os/text.hpp"
#include "tests/dpdk/plugin/rig.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::tests {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using transport::max_frame_size;
using transport::Traffic;

TEST(Memif, CarriesTheLargestFramesInOrderOverBothFamilies) {
    const Fork server([] {
        Endpoint end(memif_device("server"), {one, "fe80::1"});
        EXPECT_TRUE(end.receives(3000, max_frame_size));
        end.send("fe80::2", 3000, max_frame_size);
    });
    const Fork client([] {
        Endpoint end(memif_device("client"), {two, "fe80::2"});
        end.send(one, 3000, max_frame_size);
        EXPECT_TRUE(end.receives(3000, max_frame_size));
        EXPECT_EQ(end.port->mtu(), max_frame_size);
    });
}

TEST(Memif, OneThreadTransmitsWhileAnotherReceives) {
    constexpr std::uint32_t count = 50'000;
    const auto exchange = [](const std::string& role, const std::string& self,
                             const std::string& peer) {
        Endpoint end(memif_device(role), {self});
        ASSERT_EQ(end.why, "");
        const std::jthread sender([&] {
            for (std::uint32_t number = 0; number < count; ++number) {
                while (!end.offer(peer, number)) usleep(50);
                while (number % 100 == 99 && !end.port->flush()) usleep(50);
            }
        });
        std::array<transport::Bytes, 32> frames;
        for (std::uint32_t expected = 0; expected < count;) {
            const std::size_t arrived = end.port->receive(frames);
            for (const auto frame : std::span(frames).first(arrived)) {
                ASSERT_EQ(std::memcmp(frame.last(4).data(), &expected, 4), 0) << expected;
                ++expected;
            }
            if (arrived == 0) usleep(50);
        }
    };
    const Fork server([&] { exchange("server", one, two); });
    const Fork client([&] { exchange("client", two, one); });
}

TEST(Memif, FramesOfAClientThatStartsFirstWaitForTheServer) {
    const Cue offered;
    const Fork client([&] {
        Endpoint end(memif_device("client"), {two});
        for (std::uint32_t number = 0; number < 100; ++number) EXPECT_TRUE(end.offer(one, number));
        EXPECT_FALSE(end.port->flush());
        offered.give();
        EXPECT_TRUE(end.poll_until([&] { return end.port->flush(); }));
    });
    const Fork server([&] {
        ASSERT_TRUE(offered.wait());
        EXPECT_TRUE(Endpoint(memif_device("server"), {one}).receives(100));
    });
}

TEST(Memif, ServerOutlivesACallerThatIsGoneBeforeItsGreeting) {
    const ScratchFabric files;
    // With it, the device's arguments are also longer than DPDK allows those that it hot-plugs.
    std::string path = files.scratch() / "socket";
    path.resize(100, '-');
    const std::string device = "net_memif0,socket-abstract=no,socket=" + path;
    const Cue called;
    const Fork server([&] {
        Endpoint end(device + ",role=server", {one});
        ASSERT_EQ(end.why, "");
        sockaddr_un address{AF_UNIX};
        path.copy(address.sun_path, path.size());
        {
            const os::Descriptor caller(socket(AF_UNIX, SOCK_SEQPACKET, 0));
            shutdown(caller.get(), SHUT_RD);
            EXPECT_EQ(connect(caller.get(), reinterpret_cast<sockaddr*>(&address), sizeof address),
                      0);
        }
        called.give();
        EXPECT_TRUE(end.receives(1));
    });
    const Fork client([&] {
        ASSERT_TRUE(called.wait());
        Endpoint(device, {two}).send(one, 1);
    });
}

TEST(Memif, FullQueueRefusesDataKeepsRoomForAcknowledgementsAndLosesNothing) {
    const Cue asleep, full;
    const Fork server([&] {
        Endpoint end(memif_device("server"), {one});
        EXPECT_TRUE(end.receives(1));
        asleep.give();
        ASSERT_TRUE(full.wait());
        ASSERT_TRUE(end.poll_until(
            [&] { return !end.arrivals.empty() && end.arrivals.back().size == 80; }));
        EXPECT_TRUE(end.receives(end.arrivals.back().number));
    });
    const Fork client([&] {
        Endpoint end(memif_device("client"), {two});
        end.send(one, 1);
        ASSERT_TRUE(asleep.wait());
        std::uint32_t accepted = 0;
        while (end.offer(one, accepted)) ASSERT_LT(++accepted, 10'000U);
        EXPECT_TRUE(end.offer(one, accepted, 80, Traffic::acknowledgement));
        EXPECT_FALSE(end.port->flush());
        full.give();
        EXPECT_TRUE(end.poll_until([&] { return end.port->flush(); }));
    });
}

TEST(Memif, SilentNeighbourHoldsUpNobodyAndIsGivenUp) {
    const Cue arrived;
    const Fork server([&] {
        EXPECT_TRUE(Endpoint(memif_device("server"), {one}).receives(10));
        arrived.give();
    });
    const Fork client([&] {
        Endpoint end(memif_device("client"), {two});
        for (std::uint32_t i = 0; i < 5000; ++i) ASSERT_TRUE(end.offer(nobody, i));
        for (std::uint32_t i = 0; i < 10; ++i) ASSERT_TRUE(end.offer(one, i));
        EXPECT_FALSE(end.port->flush());
        EXPECT_TRUE(end.poll_until([&] { return arrived.given() && end.port->flush(); }));
    });
}

TEST(Memif, LastFramesOfAPeerThatHasClosedStillArrive) {
    const Cue asleep, closed;
    const Fork server([&] {
        Endpoint end(memif_device("server"), {one});
        EXPECT_TRUE(end.receives(1));
        asleep.give();
        ASSERT_TRUE(closed.wait());
        EXPECT_TRUE(end.receives(20));
    });
    const Fork client([&] {
        Endpoint end(memif_device("client"), {two});
        end.send(one, 1);
        ASSERT_TRUE(asleep.wait());
        for (std::uint32_t i = 0; i < 20; ++i) ASSERT_TRUE(end.offer(one, i));
        end.port.reset();
        closed.give();
    });
}

TEST(Memif, ClientOutlivesKilledServersAndFindsEachSuccessor) {
    const ScratchFabric files;
    const std::string device =
        os::text("net_memif0,socket-abstract=no,socket=", (files.scratch() / "s").string());
    const Cue done;
    const Fork client([&] {
        Endpoint end(device, {two});
        while (!done.given()) {
            for (int i = 0; i < 100; ++i) end.offer(one, 0, 4000);
            end.poll_until([] { return true; });
        }
    });
    for (int round = 0; round < 3; ++round) {
        const Cue reached;
        Fork server([&] {
            Endpoint end(device + ",role=server", {one});
            end.poll_until([&] { return end.arrivals.size() > 1000; });
            reached.give();
            end.poll_until([] { return false; });
        });
        EXPECT_TRUE(reached.wait());
        server.kill();
    }
    done.give();
}

TEST(Memif, PortIsActiveBeforeItsPeerComes) {
    const Fork process([] { EXPECT_TRUE(Endpoint(memif_device("server"), {one}).port->is_up()); });
}

TEST(Memif, PortsCloseAndOpenAgainBesideEachOther) {
    const Fork process([] {
        const Endpoint other("net_null0", {nobody});
        EXPECT_EQ(other.why, "");
        for (int round = 0; round < 8; ++round) {
            Endpoint server(memif_device("server"), {one});
            Endpoint client(memif_device("client"), {two});
            ASSERT_TRUE(client.offer(one, 0));
            EXPECT_TRUE(server.poll_until([&] {
                return client.poll_until([] { return true; }) && !server.arrivals.empty();
            }));
        }
    });
}

TEST_F(Veth, AfPacketFindsItsPeerOnInterfacesWithNoAddress) {
    const Cue open;
    const Fork receiver([&] {
        left->move_in();
        Endpoint end(wire, {one, "fe80::1"});
        open.give();
        EXPECT_TRUE(end.receives(1000, 1500));
        end.send("fe80::2", 1000, 1500);
        EXPECT_EQ(end.port->mtu(), 1500U);
    });
    const Fork sender([&] {
        right->move_in();
        Endpoint end(wire, {two, "fe80::2"});
        ASSERT_TRUE(open.wait());
        end.send(one, 1000, 1500);
        EXPECT_TRUE(end.receives(1000, 1500));
    });
}

TEST_F(Veth, AfPacketCarriesJumboFramesWakesItsReaderAndDrawsNoIcmp) {
    left->shell("ip link set wire mtu 9000; ip address add " + one + "/24 dev wire");
    right->shell("ip link set wire mtu 9000; ip address add " + two + "/24 dev wire");
    const Cue open, sent;
    const Fork receiver([&] {
        left->move_in();
        Endpoint end(wire, {one});
        ASSERT_EQ(end.why, "");
        EXPECT_EQ(end.port->mtu(), max_frame_size);
        open.give();
        ASSERT_TRUE(sent.wait());
        pollfd readable{end.port->descriptor(), POLLIN};
        EXPECT_EQ(poll(&readable, 1, 30'000), 1);
        EXPECT_TRUE(end.receives(1000, max_frame_size));
        EXPECT_THAT(left->shell("nstat -asz IcmpOutMsgs"), ContainsRegex("IcmpOutMsgs +0 "));
    });
    const Fork sender([&] {
        right->move_in();
        Endpoint end(wire, {two});
        ASSERT_TRUE(open.wait());
        end.send(one, 1000, max_frame_size);
        sent.give();
        EXPECT_TRUE(end.arrivals.empty());
    });
}

TEST_F(Veth, LinuxAndThePortFindEachOther) {
    right->shell("ip address add " + two +
                 "/24 dev wire; ip address add 2001:db8::2/64 dev wire nodad");
    const Fork process([&] {
        left->move_in();
        Endpoint end(wire, {one, "2001:db8::1"});
        for (const std::string& address : {one, std::string("2001:db8::1")}) {
            const Process sender(
                right->command({"bash", "-c", "echo hello >/dev/udp/" + address + "/4791"}));
            EXPECT_TRUE(end.poll_until([&] { return end.arrivals.size() == 1; })) << address;
            end.arrivals.clear();
        }

        // A new port must ask. Linux counts its frames: nobody listens, and IPv6 wants a checksum.
        end.port.reset();
        Endpoint again(wire, {one, "2001:db8::1"});
        again.send(two, 1);
        again.send("2001:db8::2", 1);
        EXPECT_TRUE(eventually([&] {
            return testing::Value(
                right->shell("nstat -asz UdpNoPorts Udp6InCsumErrors"),
                AllOf(ContainsRegex("UdpNoPorts +1 "), ContainsRegex("Udp6InCsumErrors +1 ")));
        }));
    });
}

}  // namespace
}  // namespace softhca::tests
