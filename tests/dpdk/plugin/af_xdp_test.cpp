#include <arpa/inet.h>
#include <linux/capability.h>
#include <netinet/udp.h>
#include <sys/resource.h>
#include <unistd.h>

#include "os/text.hpp"
#include "tests/dpdk/plugin/rig.hpp"
#include "tests/support/capability.hpp"

namespace softhca::tests {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string second_xdp_wire = "net_af_xdp1,iface=wire";

/// Counts the frames that reach a host's network stack from now on.
class KernelWatcher {
public:
    explicit KernelWatcher(const Host& host) : host_(host) {}
    long frames() const { return count() - before_; }

private:
    long count() const {
        return std::stol(host_.shell(
            "nstat -asz IpInReceives Ip6InReceives | awk '{ sum += $2 } END { print sum }'"));
    }

    const Host& host_;
    long before_ = count();
};

TEST_F(XdpVeth, RoceBypassesTheKernelWhichKeepsItsOtherTraffic) {
    left->shell("ip address add " + one + "/24 dev wire");
    right->shell("ip address add " + two + "/24 dev wire");
    const Fork process([&] {
        const auto a = open_on(*left, xdp_wire, {one, "fe80::1"});
        const auto b = open_on(*right, second_xdp_wire, {two, "fe80::2"});
        for (const std::string& address : {two, std::string("fe80::2")}) {
            ASSERT_TRUE(reaches(*a, *b, address));
            const KernelWatcher kernel(*right);
            // Enough to use each of the port's buffers.
            for (int round = 0; round < 50; ++round) {
                a->send(address, 200, 1500);
                ASSERT_TRUE(b->receives(200, 1500));
            }
            EXPECT_LT(kernel.frames(), 100);
        }
        EXPECT_EQ(a->port->losses().unsent + b->port->losses().missed, 0U);

        const KernelWatcher kernel(*right);
        left->shell("bash -c 'for i in {1..100}; do echo >/dev/udp/" + two + "/4790; done'");
        EXPECT_TRUE(eventually([&] { return kernel.frames() >= 100; }));
    });
}

TEST_F(XdpVeth, BothArpAndRoceWakeASleepingOwner) {
    right->shell("ip address add " + two + "/24 dev wire");
    const Fork process([&] {
        const auto end = open_on(*left, xdp_wire, {one});
        const Process sender(
            right->command({"bash", "-c", "echo hello >/dev/udp/" + one + "/4791"}));
        EXPECT_TRUE(end->sleep_until([&] { return !end->arrivals.empty(); }));
    });
}

TEST_F(XdpVeth, KilledOwnerLeavesNothingBehindAndTheNextStartsAtOnce) {
    const Cue open;
    Fork first([&] {
        const auto end = open_on(*left, xdp_wire, {one});
        open.give();
        end->poll_until([] { return false; });
    });
    ASSERT_TRUE(open.wait());
    EXPECT_THAT(left->shell("ip link show wire"), HasSubstr("xdp"));
    first.kill();
    const Fork next([&] {
        const auto peer = open_on(*right, wire, {two});
        testing::internal::CaptureStderr();
        for (int round = 0; round < 2; ++round) {
            EXPECT_TRUE(reaches(*peer, *open_on(*left, xdp_wire, {one}), one));
            EXPECT_THAT(left->shell("ip link show wire"), Not(HasSubstr("xdp")));
        }
        EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
    });
}

TEST_F(XdpVeth, ForkedChildKeepsNothingOfItsParentsPort) {
    for (const bool is_killed : {true, false}) {
        SCOPED_TRACE(is_killed ? "killed" : "closed");
        const Cue forked;
        os::Pipe lifeline = os::make_pipe();
        Fork owner([&] {
            auto end = open_on(*left, xdp_wire, {one});
            ASSERT_EQ(end->why, "");
            if (fork() == 0) {
                lifeline.writer = {};
                forked.give();
                char byte = 0;
                _exit(static_cast<int>(read(lifeline.reader.get(), &byte, 1)));
            }
            if (!is_killed) end.reset();
            pause();
        });
        EXPECT_TRUE(forked.wait());
        if (is_killed) owner.kill();
        EXPECT_TRUE(eventually(
            [&] { return left->shell("ip link show wire | sed -n /xdp/p; ss -Ha -0u").empty(); }));
        {
            const Fork next([&] { EXPECT_EQ(open_on(*left, xdp_wire, {one})->why, ""); });
        }
        if (!is_killed) owner.kill();
    }
}

// A veth refuses native XDP at this MTU, so the kernel runs the program.
TEST_F(XdpVeth, JumboInterfaceCarriesWhatFitsAPageEvenOnAVlan) {
    for (const Host* host : {left.get(), right.get()}) host->shell("ip link set wire mtu 9000");
    const Fork process([&] {
        const auto a = open_on(*left, xdp_wire + ",vlan=7", {one});
        const auto b = open_on(*right, second_xdp_wire + ",vlan=7", {two});
        const std::size_t mtu = a->port->mtu();
        EXPECT_THAT(mtu, testing::AllOf(testing::Gt(3000U), testing::Lt(4096U)));
        a->offer(two, 0, mtu + 600);
        EXPECT_EQ(a->port->losses().unsent, 1U);
        EXPECT_TRUE(reaches(*a, *b, two, mtu));
        EXPECT_TRUE(reaches(*b, *a, one, mtu));
    });
}

/// Sends from this process's host to port 4791 of `one`, in frames of `segment` bytes.
void send_with_gso(std::size_t size, int segment) {
    const os::Descriptor udp(socket(AF_INET, SOCK_DGRAM, 0));
    setsockopt(udp.get(), SOL_UDP, UDP_SEGMENT, &segment, sizeof segment);
    const sockaddr_in to{AF_INET, htons(4791), {inet_addr(one.c_str())}};
    const std::string bytes(size, 'x');
    os::check(
        sendto(udp.get(), bytes.data(), size, 0, reinterpret_cast<const sockaddr*>(&to), sizeof to),
        "sendto");
}

// At the larger MTU, the kernel runs the XDP program, and the veth then keeps its offloads.
TEST_F(XdpVeth, UnsegmentedRunIsReportedWithItsCureAndAFullFrameIsNot) {
    right->shell("ip address add " + two + "/24 dev wire");
    for (const std::string& device : {wire, xdp_wire}) {
        const int mtu = device == wire ? 1500 : 9000;
        for (const Host* host : {left.get(), right.get()})
            host->shell(os::text("ip link set wire mtu ", mtu));
        right->shell("ip neighbour flush dev wire");
        const Fork process([&] {
            const auto end = open_on(*left, device, {one});
            right->move_in();
            const auto warning_for = [&](std::size_t size) {
                testing::internal::CaptureStderr();
                end->arrivals.clear();
                send_with_gso(size, 1472);
                EXPECT_TRUE(end->poll_until([&] { return !end->arrivals.empty(); }));
                return testing::internal::GetCapturedStderr();
            };
            EXPECT_EQ(warning_for(1472), "");
            EXPECT_THAT(warning_for(8000), HasSubstr("tx-udp-segmentation off"));
        });
    }
}

TEST_F(XdpVeth, FramesOnAnotherQueueArriveByWayOfTheKernel) {
    left->shell(os::text("ip link delete wire; ip link add wire numrxqueues 2 numtxqueues 2 type ",
                         "veth peer name wire numrxqueues 2 numtxqueues 2 netns ", right->pid(),
                         "; ip link set wire up"));
    right->shell("ip link set wire up");
    const Fork process([&] {
        testing::internal::CaptureStderr();
        const auto a = open_on(*left, xdp_wire, {one});
        const auto b = open_on(*right, second_xdp_wire + ",start_queue=1", {two});
        EXPECT_THAT(testing::internal::GetCapturedStderr(),
                    testing::MatchesRegex("[^\n]*`ethtool -L wire combined 1`[^\n]*\n"));
        EXPECT_TRUE(reaches(*a, *b, two));
        EXPECT_TRUE(reaches(*b, *a, one));
    });
}

TEST_F(XdpVeth, FramesForWhichTheRingHadNoRoomAreCounted) {
    constexpr std::size_t flood = 5000;
    const Fork process([&] {
        const auto a = open_on(*left, xdp_wire, {one});
        const auto b = open_on(*right, second_xdp_wire, {two});
        ASSERT_TRUE(reaches(*a, *b, two));
        a->send(two, flood);
        // The veth's own queue may overflow too, if the kernel's softirq is late.
        EXPECT_TRUE(b->poll_until([&] {
            const long lost =
                std::stol(left->shell("ip -s link show wire | awk '/TX:/ { getline; print $4 }'"));
            return b->arrivals.size() + b->port->losses().missed + lost == flood;
        }));
        EXPECT_GT(b->port->losses().missed, 0U);
    });
}

TEST_F(XdpVeth, RefusalNamesWhatIsInTheWay) {
    const Fork process([&] {
        left->move_in();
        const auto why = [](const std::string& device) { return Endpoint(device, {one}).why; };
        EXPECT_THAT(why("net_af_xdp0"), HasSubstr("net_af_xdp0,iface=eth0"));
        EXPECT_THAT(why(xdp_wire + ",queue_count=2"), HasSubstr("not understand 'queue_count=2'"));
        EXPECT_THAT(why(xdp_wire + ",start_queue=1"), HasSubstr("must be below 1"));
        EXPECT_THAT(why(xdp_wire + ",busy_budget=x"), HasSubstr("busy_budget= takes"));
        {
            const Endpoint first(xdp_wire + ",start_queue=0", {one});
            ASSERT_EQ(first.why, "");
            EXPECT_THAT(why(second_xdp_wire), HasSubstr("has an XDP program already"));
            EXPECT_THAT(left->shell("ip link show wire"), HasSubstr("xdp"));
        }
        const rlimit little{1 << 20, 1 << 20};
        setrlimit(RLIMIT_MEMLOCK, &little);
        drop_capability(CAP_IPC_LOCK);
        EXPECT_THAT(why(xdp_wire), HasSubstr("CAP_IPC_LOCK"));
        drop_capability(CAP_SYS_ADMIN);
        drop_capability(CAP_BPF);
        EXPECT_THAT(why(xdp_wire), HasSubstr("CAP_BPF"));
    });
}

}  // namespace
}  // namespace softhca::tests
