#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <thread>

#include "device/link/udp/socket_calls.hpp"
#include "device/link/udp/socket_group.hpp"
#include "device/link/udp/sockets.hpp"
#include "device/link/udp/udp_port.hpp"
#include "os/error.hpp"
#include "tests/support/process.hpp"
#include "tests/transport/wire/frames.hpp"

namespace softhca::device {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using transport::Buffer;
using transport::ip;
using transport::NetworkHeader;
using transport::ParseResult;
using Datagrams = std::vector<Buffer>;

NetworkHeader header_of(const Buffer& frame) {
    return NetworkHeader::from(transport::Bytes(frame).first(frame[0] >> 4 == 4 ? 28 : 48));
}

Buffer numbered(const NetworkHeader& header, std::uint32_t number, std::size_t size = 64) {
    static const Buffer payload = transport::noise(transport::max_mtu);
    return build_frame(header, {.psn = transport::Psn(number)},
                       transport::Bytes(payload).first(size));
}

/// The numbers of the frames, with -1 for one that is not valid.
std::vector<int> numbers_of(const Datagrams& frames) {
    std::vector<int> numbers;
    for (const Buffer& bytes : frames) {
        transport::Frame frame;
        const bool is_valid = parse_frame(bytes, frame) == ParseResult::valid;
        numbers.push_back(is_valid ? static_cast<int>(frame.packet.psn.value()) : -1);
    }
    return numbers;
}

std::vector<int> numbers_below(int end) {
    std::vector<int> numbers(end);
    for (int i = 0; i < end; ++i) numbers[i] = i;
    return numbers;
}

bool offer(NetworkPort& port, const Buffer& frame,
           transport::Traffic traffic = transport::Traffic::data) {
    std::uint8_t* room = port.reserve(frame.size(), traffic);
    if (room == nullptr) return false;
    std::ranges::copy(frame, room);
    port.commit();
    return true;
}

void transmit(NetworkPort& port, const Datagrams& frames) {
    for (const Buffer& frame : frames) ASSERT_TRUE(offer(port, frame));
    ASSERT_TRUE(port.flush());
}

bool wakes(int descriptor, std::chrono::milliseconds limit = tests::default_limit) {
    pollfd readable{descriptor, POLLIN};
    return poll(&readable, 1, static_cast<int>(limit.count())) == 1;
}

/// Sleeps on the descriptor between bursts, as the engine does.
Datagrams arrivals(NetworkPort& port, std::size_t count) {
    Datagrams frames;
    std::array<transport::Bytes, 7> burst;
    while (frames.size() < count && wakes(port.descriptor())) {
        while (const std::size_t size = port.receive(burst)) {
            for (std::size_t i = 0; i < size; ++i) frames.push_back(transport::to_buffer(burst[i]));
        }
    }
    return frames;
}

std::string why_not_open(const char* address) {
    try {
        open_udp_port(ip(address));
        return "it opened";
    } catch (const os::Error& error) {
        return error.what();
    }
}

std::string shell(const std::string& script) {
    const tests::Outcome outcome = tests::run({"sh", "-ec", script});
    EXPECT_EQ(outcome.status, 0) << script << ": " << outcome.output;
    return outcome.output;
}

void in_a_child(const std::function<void()>& part) {
    std::fflush(stdout);
    const pid_t child = os::check(fork(), "fork");
    if (child == 0) {
        EXPECT_NO_THROW(part());
        std::fflush(stdout);
        _exit(testing::Test::HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0) << "in a child process";
}

void refuse_call(std::uint32_t call, std::uint32_t error) {
    std::array<sock_filter, 4> rules{
        {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
         BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | error), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)}};
    const sock_fprog filter{rules.size(), rules.data()};
    os::check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
    os::check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "seccomp");
}

os::Descriptor plain_socket(const transport::IpAddress& address, std::uint16_t port) {
    const SocketAddress own(address, port, 0);
    os::Descriptor plain(socket(own.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    os::check(bind(plain.get(), &own.any, own.size()), "bind");
    return plain;
}

void send_plain(const os::Descriptor& plain, const transport::IpAddress& to,
                transport::Bytes data) {
    const SocketAddress peer(to, transport::roce_port, 0);
    os::check(sendto(plain.get(), data.data(), data.size(), 0, &peer.any, peer.size()), "sendto");
}

/// Runs in a network namespace of its own.
class Udp : public testing::Test {
protected:
    void SetUp() override {
        if (unshare(CLONE_NEWNET) < 0) GTEST_SKIP() << "making a network namespace takes root";
        shell(
            "ip link set lo up; for n in 1 2; do ip address add 2001:db8:1::$n dev lo nodad; done");
    }
    void TearDown() override { setns(home.get(), CLONE_NEWNET); }

    /// Long and short runs, of several flows and classes, with one frame that cannot be sent.
    static void mixed_traffic_arrives(const NetworkHeader& path) {
        const auto sender = open_udp_port(path.source);
        const auto receiver = open_udp_port(path.destination);
        Datagrams frames;
        for (std::uint32_t i = 0; i < 150; ++i) {
            NetworkHeader header = path;
            header.source_port = static_cast<std::uint16_t>(50'000 + i / 100 * (i % 3));
            header.traffic_class = static_cast<std::uint8_t>(i / 45 * 0x22);
            header.hop_limit = static_cast<std::uint8_t>(9 + i / 85);
            frames.push_back(numbered(header, i, i < 20 ? 4096 : i % 40 == 0 ? 80 : 64));
        }
        Datagrams offered = frames;
        const auto unroutable = ip(path.source.is_v4() ? "198.51.100.9" : "2001:db8:9::9");
        offered.insert(offered.begin() + 30, 2, numbered({path.source, unroutable}, 999));
        transmit(*sender, offered);

        const Datagrams arrived = arrivals(*receiver, frames.size());
        ASSERT_EQ(numbers_of(arrived), numbers_below(150));
        for (std::size_t i = 0; i < frames.size(); ++i) {
            NetworkHeader header = header_of(arrived[i]);
            header.identification = 0;
            EXPECT_EQ(header, header_of(frames[i])) << "frame " << i;
        }
        EXPECT_FALSE(wakes(receiver->descriptor(), 0ms));
    }

    const os::Descriptor home{open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC)};
    const NetworkHeader v4{ip("127.0.0.1"), ip("127.1.2.3")};
    const NetworkHeader v6{ip("2001:db8:1::1"), ip("2001:db8:1::2")};
};

TEST_F(Udp, FramesArriveInOrderWithTheirHeaders) {
    mixed_traffic_arrives(v4);
    mixed_traffic_arrives(v6);
}

TEST_F(Udp, PollingFindsAFrameAfterALongSilence) {
    const auto sender = open_udp_port(v4.source);
    const auto receiver = open_udp_port(v4.destination);
    std::array<transport::Bytes, 4> burst;
    for (int i = 0; i < 1000; ++i) ASSERT_EQ(receiver->receive(burst), 0U);
    transmit(*sender, {numbered(v4, 0)});
    EXPECT_TRUE(tests::eventually([&] { return receiver->receive(burst) == 1; }));
}

TEST_F(Udp, WorksWhereIoUringIsRefused) {
    for (const std::uint32_t call : {SYS_io_uring_setup, SYS_io_uring_enter}) {
        for (const std::uint32_t error : {EPERM, ENOSYS}) {
            in_a_child([&] {
                refuse_call(call, error);
                mixed_traffic_arrives(v4);
            });
        }
    }
}

TEST_F(Udp, ABatchForSeveralSocketsGoesThroughIoUring) {
    io_uring_params wanted{.flags = SocketCalls::uring_flags};
    // Left open, since closing it would interrupt a later test.
    if (syscall(SYS_io_uring_setup, 1, &wanted) < 0) GTEST_SKIP() << "io_uring is refused here";
    in_a_child([&] {
        refuse_call(SYS_sendmmsg, EPERM);
        const auto sender = open_udp_port(v4.source);
        const auto receiver = open_udp_port(v4.destination);
        transmit(*sender,
                 {numbered(v4, 0), numbered({v4.source, v4.destination, 0, 64, 50'000}, 1)});
        EXPECT_EQ(numbers_of(arrivals(*receiver, 2)), numbers_below(2));
    });
}

TEST_F(Udp, LeavesTheProgramsThreadsAlone) {
    mixed_traffic_arrives(v4);

    // The ports have just closed, which is when io_uring would interrupt its users.
    const os::Descriptor epoll(epoll_create1(EPOLL_CLOEXEC));
    epoll_event event{};
    EXPECT_EQ(epoll_wait(epoll.get(), &event, 1, 200), 0);
    EXPECT_THAT(shell(os::text("cat /proc/", getpid(), "/task/*/comm")), Not(HasSubstr("iou-")));
}

TEST_F(Udp, IsNoCancellationPointAndOutlivesItsCallers) {
    const auto sender = open_udp_port(v4.source);
    const auto receiver = open_udp_port(v4.destination);
    receiver->join(ip("239.1.2.3"));
    const Datagrams frames{numbered(v4, 0, 8), numbered(v4, 1, 16)};
    bool has_finished = false;
    std::thread([&] {
        pthread_cancel(pthread_self());
        std::array<transport::Bytes, 1> burst;
        receiver->receive(burst);
        transmit(*sender, frames);
        transmit(*sender, {numbered(v4, 2)});
        has_finished = sender->is_up();
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    }).join();
    ASSERT_TRUE(has_finished);

    transmit(*sender, {numbered(v4, 3, 8), numbered(v4, 4, 16)});
    EXPECT_EQ(numbers_of(arrivals(*receiver, 5)), numbers_below(5));
}

TEST_F(Udp, AForkedChildMayDropItsCopyAndOpenItsOwn) {
    auto sender = open_udp_port(v4.source);
    auto receiver = open_udp_port(v4.destination);
    in_a_child([&] {
        sender.reset();
        receiver.reset();
        mixed_traffic_arrives(v6);
    });
    transmit(*sender, {numbered(v4, 0, 8), numbered(v4, 1, 16)});
    EXPECT_EQ(numbers_of(arrivals(*receiver, 2)), numbers_below(2));
}

TEST_F(Udp, FlowsShareSourcePortsUntilSomeFallIdle) {
    transport::Time now = transport::Time() + 1h;
    const auto sender = open_udp_port(v4.source, Clock(&now));
    const auto receiver = open_udp_port(v4.destination);
    const os::Descriptor squatter = plain_socket(v4.source, 50'000);
    const auto port_given_to = [&](std::uint16_t wanted) {
        transmit(*sender, {numbered({v4.source, v4.destination, 0, 64, wanted}, 0)});
        const Datagrams arrived = arrivals(*receiver, 1);
        EXPECT_EQ(numbers_of(arrived), numbers_below(1));
        return header_of(arrived.at(0)).source_port;
    };
    EXPECT_EQ(port_given_to(50'000), transport::roce_port);
    for (std::uint16_t port = 50'001; port < 50'200; ++port) port_given_to(port);
    EXPECT_LE(std::stoi(shell("ss -Huan src 127.0.0.1 | wc -l")), 64 + 2);

    EXPECT_NE(port_given_to(59'999), 59'999);
    now += 1s;
    EXPECT_EQ(port_given_to(60'000), 60'000);

    const SocketAddress source_port(v4.source, 60'000, 0);
    sendto(squatter.get(), "junk", 4, 0, &source_port.any, source_port.size());
    EXPECT_THAT(shell("ss -Huan sport = 60000"), testing::ContainsRegex("UNCONN +0 "));
}

TEST_F(Udp, JunkIsHandedOnAndHarmsNothing) {
    const Buffer junk = transport::noise(65'507);
    for (NetworkHeader path : {v4, v6}) {
        const auto receiver = open_udp_port(path.destination);
        const os::Descriptor stranger = plain_socket(path.source, path.source_port);
        for (const std::size_t size : {0, 1, 15, 16, 4156, 4160, 65'507}) {
            send_plain(stranger, path.destination, transport::Bytes(junk).first(size));
            EXPECT_THAT(numbers_of(arrivals(*receiver, 1)), testing::ElementsAre(-1)) << size;
        }

        // As from an adapter: without a UDP checksum, and with an identification of its own.
        const int on = 1;
        setsockopt(stranger.get(), SOL_UDP, UDP_NO_CHECK6_TX, &on, sizeof on);
        path.identification = 0x1234;
        const Buffer frame = numbered(path, 0);
        send_plain(stranger, path.destination, transport::Bytes(frame).last(12 + 64 + 4));
        EXPECT_EQ(arrivals(*receiver, 1), Datagrams{frame});
    }
}

TEST_F(Udp, AMemberOfAGroupStillHearsItsPeers) {
    const auto sender = open_udp_port(v4.source);
    const auto member = open_udp_port(v4.destination);
    member->join(ip("239.1.2.3"));
    transmit(*sender, {numbered({v4.source, ip("239.1.2.3")}, 0), numbered(v4, 1)});
    EXPECT_THAT(numbers_of(arrivals(*member, 2)), testing::UnorderedElementsAre(0, 1));
}

TEST_F(Udp, AFrameThatIsBegunButNotCommittedHarmsNoOther) {
    for (const NetworkHeader& path : {v4, v6}) {
        const auto sender = open_udp_port(path.source);
        const auto receiver = open_udp_port(path.destination);
        for (std::uint32_t i = 0; i < 3; ++i) {
            ASSERT_TRUE(offer(*sender, numbered(path, i, 0)));
            std::fill_n(sender->reserve(200, transport::Traffic::data), 200, 0xee);
        }
        ASSERT_TRUE(sender->flush());
        EXPECT_EQ(numbers_of(arrivals(*receiver, 3)), numbers_below(3));
    }
}

TEST_F(Udp, AnAcknowledgementAtTheEndOfARunOvertakesRequestsButNoResponse) {
    using enum transport::Opcode;
    const auto sender = open_udp_port(v4.source);
    const auto receiver = open_udp_port(v4.destination);
    const auto order_behind = [&](transport::Opcode opcode) {
        transmit(*sender, {build_frame(v4, {.opcode = opcode}, Buffer(64)),
                           build_frame(v4, {.opcode = acknowledge, .psn = transport::Psn(1)})});
        return numbers_of(arrivals(*receiver, 2));
    };
    EXPECT_THAT(order_behind(send_only), testing::ElementsAre(1, 0));
    EXPECT_THAT(order_behind(read_response_only), testing::ElementsAre(0, 1));
}

TEST_F(Udp, AGroupOfSocketsSteersByQpNumber) {
    for (const NetworkHeader& path : {v4, v6}) {
        const auto sender = open_udp_port(path.source);
        const SocketGroup group(find_local_address(path.destination));
        constexpr std::size_t last = SocketGroup::size - 1;
        const auto port_of = [&](std::size_t index) {
            return borrow_udp_port(group.local(), group[index].duplicate(), {});
        };
        const auto send_to = [&](std::initializer_list<std::uint32_t> qpns) {
            Datagrams frames;
            for (const std::uint32_t qpn : qpns)
                frames.push_back(
                    build_frame(path, {.destination_qp = qpn, .psn = transport::Psn(qpn)}));
            transmit(*sender, frames);
        };
        using testing::ElementsAre;

        group.steer(std::array<SocketGroup::Rule, 2>{{{0x12, 1}, {0xabcd, last}}});
        send_to({0x1200, 0x12ff, 0x1300, 1, 0xabcdef});
        EXPECT_THAT(numbers_of(arrivals(*port_of(1), 2)), ElementsAre(0x1200, 0x12ff));
        EXPECT_THAT(numbers_of(arrivals(*port_of(0), 2)), ElementsAre(0x1300, 1));
        ASSERT_TRUE(wakes(group[last].get()));
        group.discard_input(last);
        EXPECT_FALSE(wakes(group[last].get(), 0ms));

        // More rules than fit leave the rest to the first socket.
        std::vector<SocketGroup::Rule> many;
        for (std::uint32_t block = 0x100; block < 0x2000; ++block) many.push_back({block, 2});
        group.steer(many);
        send_to({0x1200, 0x10000, 0x1fff00});
        EXPECT_THAT(numbers_of(arrivals(*port_of(0), 2)), ElementsAre(0x1200, 0x1fff00));
        EXPECT_THAT(numbers_of(arrivals(*port_of(2), 1)), ElementsAre(0x10000));
    }
}

TEST_F(Udp, RefusalsNameTheCure) {
    EXPECT_THAT(why_not_open("198.51.100.1"), HasSubstr("`ip address`"));
    EXPECT_THAT(why_not_open("0.0.0.0"), HasSubstr("`ip address`"));
    const auto owner = open_udp_port(v4.source);
    EXPECT_THAT(why_not_open("127.0.0.1"), AllOf(HasSubstr("Soft-RoCE"), HasSubstr("fabric")));
    EXPECT_THROW(owner->join(ip("ff0e::1")), os::Error);
}

TEST_F(Udp, WaitsForThePreviousOwnerToLeave) {
    auto owner = open_udp_port(v4.source);
    const std::jthread leaving([&] {
        std::this_thread::sleep_for(30ms);
        owner.reset();
    });
    EXPECT_EQ(why_not_open("127.0.0.1"), "it opened");
}

/// The ports are on "near", whose kernel segments for itself. A packet socket watches what leaves
/// it. At "far" frames may be out of order, since a veth receives each on the CPU that sent it.
class UdpOnVeth : public Udp {
protected:
    void SetUp() override {
        Udp::SetUp();
        if (IsSkipped()) return;
        if (tests::run({"ip", "link", "add", "near", "type", "veth", "peer", "far"}).status != 0) {
            GTEST_SKIP() << "this kernel has no veth";
        }
        shell(R"(ip link set near gso_max_segs 1 addrgenmode none
                 ip link set far addrgenmode none
                 ip link set near up; ip link set far up
                 for n in 1 3; do
                     ip address add 198.51.100.$n/24 dev near
                     ip address add 2001:db8::$n/64 dev near nodad
                 done
                 ip address add fe80::1/64 dev near nodad
                 for peer in 198.51.100.2 2001:db8::2 fe80::2; do
                     ip neighbour add $peer lladdr 02:00:00:00:00:02 dev near
                 done)");
        const auto near = open_udp_port(out.source);
        ASSERT_TRUE(tests::eventually([&] { return near->is_up(); }));

        tap = os::Descriptor(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
        const sockaddr_ll at{AF_PACKET, htons(ETH_P_ALL), static_cast<int>(if_nametoindex("near"))};
        os::check(bind(tap.get(), reinterpret_cast<const sockaddr*>(&at), sizeof at), "bind");
        const int room = 8 << 20;
        setsockopt(tap.get(), SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room);
    }

    Datagrams on_the_wire(std::size_t count) const {
        Datagrams frames;
        while (frames.size() < count && wakes(tap.get())) {
            Buffer frame(1 << 16);
            frame.resize(os::check(recv(tap.get(), frame.data(), frame.size(), 0), "recv"));
            if (transport::result_of_parsing(frame) != ParseResult::not_roce)
                frames.push_back(frame);
        }
        return frames;
    }

    void a_full_buffer_loses_nothing() const {
        shell("tc qdisc replace dev near root tbf rate 8bit burst 2k limit 8m");
        const auto port = open_udp_port(out.source);
        std::uint32_t count = 0;
        const auto next = [&] { return numbered(out, count, count % 5 == 0 ? 1024 : 1000); };
        while (offer(*port, next())) ASSERT_LT(++count, 5000U);
        EXPECT_FALSE(port->flush());
        ASSERT_TRUE(offer(*port, next(), transport::Traffic::acknowledgement));

        // Another flow passes the waiting frames.
        NetworkHeader other{out.source, ip("198.51.100.3"), 0, 64, 50'000};
        const auto neighbour = open_udp_port(other.destination);
        ASSERT_TRUE(offer(*port, numbered(other, 0), transport::Traffic::acknowledgement));
        EXPECT_FALSE(port->flush());
        EXPECT_EQ(numbers_of(arrivals(*neighbour, 1)), numbers_below(1));

        // It takes a new frame to set the queue moving at its new rate.
        shell("tc qdisc change dev near root tbf rate 1gbit burst 2k limit 8m");
        other.destination = out.destination;
        ASSERT_TRUE(offer(*port, numbered(other, 0), transport::Traffic::acknowledgement));
        ASSERT_TRUE(tests::eventually([&] { return port->flush(); }));

        Datagrams frames = on_the_wire(count + 2);
        std::erase_if(frames, [](auto& frame) { return header_of(frame).source_port == 50'000; });
        EXPECT_EQ(numbers_of(frames), numbers_below(static_cast<int>(count) + 1));
    }

    const NetworkHeader out{ip("198.51.100.1"), ip("198.51.100.2")};
    os::Descriptor tap;
};

TEST_F(UdpOnVeth, EverySegmentHasAValidIcrcAndItsOwnHeaders) {
    for (NetworkHeader path : {out, NetworkHeader{ip("2001:db8::1"), ip("2001:db8::2")},
                               NetworkHeader{ip("fe80::1"), ip("fe80::2")}}) {
        path.traffic_class = 0x6a;
        path.hop_limit = 7;
        const auto port = open_udp_port(path.source);
        Datagrams frames;
        for (std::uint32_t i = 0; i < 5; ++i) frames.push_back(numbered(path, i, i < 4 ? 1024 : 8));
        frames.push_back(numbered({path.source, path.destination, 0, 0}, 5));
        transmit(*port, frames);

        const Datagrams seen = on_the_wire(6);
        ASSERT_EQ(numbers_of(seen), numbers_below(6)) << path.source;
        for (std::uint16_t i = 0; i < 5; ++i) {
            NetworkHeader header = header_of(seen[i]);
            EXPECT_EQ(std::exchange(header.identification, 0), path.source.is_v4() ? i : 0);
            header.flow_label = 0;  // the kernel's choice
            EXPECT_EQ(header, path);
        }
        EXPECT_EQ(header_of(seen[5]).hop_limit, 64);
    }
}

TEST_F(UdpOnVeth, ARunThatIsRefusedGoesFrameByFrame) {
    const auto port = open_udp_port(out.source);
    transmit(*port, {numbered(out, 0), numbered(out, 9, 2048), numbered(out, 1), numbered(out, 2)});
    EXPECT_EQ(numbers_of(on_the_wire(3)), numbers_below(3));
}

TEST_F(UdpOnVeth, AFullSendBufferLosesNothing) {
    if (tests::run({"sh", "-c", "tc qdisc add dev far root tbf rate 1gbit burst 2k limit 8m"})
            .status != 0) {
        GTEST_SKIP() << "this kernel has no token bucket filter";
    }
    a_full_buffer_loses_nothing();
    in_a_child([&] {
        refuse_call(SYS_io_uring_setup, EPERM);
        a_full_buffer_loses_nothing();
    });
}

TEST_F(UdpOnVeth, GroupsReachTheWireAndEveryLocalMember) {
    for (const auto& [first, second, name] :
         {std::array{"198.51.100.1", "198.51.100.3", "239.1.2.3"},
          std::array{"2001:db8::1", "2001:db8::3", "ff0e::db8:1"},
          std::array{"fe80::1", "2001:db8::3", "ff02::db8:1"}}) {
        SCOPED_TRACE(name);
        const auto sender = open_udp_port(ip(first));
        const auto member = open_udp_port(ip(second));
        const NetworkHeader to_group{ip(first), ip(name)};
        sender->join(ip(name));
        member->join(ip(name));

        transmit(*sender, {numbered(to_group, 0), numbered(to_group, 1)});
        EXPECT_EQ(numbers_of(on_the_wire(2)), numbers_below(2));
        EXPECT_EQ(numbers_of(arrivals(*sender, 2)), numbers_below(2));
        EXPECT_EQ(numbers_of(arrivals(*member, 2)), numbers_below(2));

        member->leave(ip(name));
        transmit(*sender, {numbered(to_group, 0)});
        EXPECT_EQ(numbers_of(on_the_wire(1)), numbers_below(1));
        EXPECT_EQ(numbers_of(arrivals(*sender, 1)), numbers_below(1));
        EXPECT_FALSE(wakes(member->descriptor(), 0ms));
    }
}

TEST_F(UdpOnVeth, FollowsTheInterfacesMtuAndCarrier) {
    const auto port = open_udp_port(out.source);
    EXPECT_EQ(port->mtu(), 1500U);
    EXPECT_EQ(open_udp_port(v4.destination)->mtu(), 65'536U);

    shell("ip link set near mtu 9000; ip link set far down");
    EXPECT_TRUE(tests::eventually([&] { return !port->is_up(); }));
    EXPECT_EQ(port->mtu(), 9000U);

    shell("ip link delete near");
    EXPECT_FALSE(port->is_up());
    transmit(*port, {numbered(out, 0), numbered(out, 1)});
}

TEST_F(UdpOnVeth, WaitsALittleForATentativeAddress) {
    shell(R"(echo 0 >/proc/sys/net/ipv6/conf/near/router_solicitation_delay
             echo 100 >/proc/sys/net/ipv6/neigh/near/retrans_time_ms
             ip address add 2001:db8::5/64 dev near)");
    EXPECT_EQ(why_not_open("2001:db8::5"), "it opened");

    shell("ip link set far down; ip link set near down; ip link set near up");
    shell("ip address add 2001:db8::6/64 dev near");
    EXPECT_THAT(why_not_open("2001:db8::6"), HasSubstr("still tentative"));
}

}  // namespace
}  // namespace softhca::device
