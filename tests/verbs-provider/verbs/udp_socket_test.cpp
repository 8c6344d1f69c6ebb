// On a UDP link each process has a socket of its own, so that its frames bypass the keeper.
#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <csignal>
#include <list>

#include "os/error.hpp"
#include "tests/transport/wire/frames.hpp"
#include "tests/verbs-provider/verbs/borrower.hpp"

namespace softhca::tests {
namespace {

using namespace std::chrono_literals;

/// Keeps a machine's keeper stopped, so that only frames which bypass it get through.
class StoppedKeeper {
public:
    explicit StoppedKeeper(const Machine& machine) : pid_(machine.keeper()) {
        if (pid_ == 0) throw os::Error(ESRCH, "the machine has no keeper");
        kill(pid_, SIGSTOP);
    }
    StoppedKeeper(const StoppedKeeper&) = delete;
    ~StoppedKeeper() { kill(pid_, SIGCONT); }

private:
    pid_t pid_;
};

class OwnSocket : public Lan {};
class OwnSocketAnyFamily : public Lan {};

TEST_P(OwnSocketAnyFamily, FramesBypassTheKeeperAndItsSuccessor) {
    const Peer lender(lender_on(*right));
    const Device device = left->open();
    std::list<Qp> others;  // so that the QP below is of a block that was leased later
    while (others.size() < 256) others.emplace_back(device, QpOptions{{1, 1, 1, 1}, 2});
    Borrower borrower(device, lender);
    const auto bypasses_keepers = [&] {
        const StoppedKeeper near(*left), far(*right);
        return borrower.round_trip();
    };
    EXPECT_TRUE(bypasses_keepers());

    const pid_t first = left->keeper();
    kill(first, SIGKILL);
    ASSERT_TRUE(eventually([&] {
        const pid_t keeper = left->keeper();
        const std::string shared = left->shell(os::text(
            "ss -Huanp sport = 4791 | grep pid=", keeper, ", | grep pid=", getpid(), ", || true"));
        return keeper != first && !shared.empty();
    }));
    EXPECT_TRUE(bypasses_keepers());
}

TEST_P(OwnSocket, AProcessThatIsBusyWithALocalPeerStillHearsTheNetwork) {
    const Peer near(lender_on(*left));
    const Peer far([&](const SideChannel& test) {
        const Device device = right->open();
        const Qp qp(device, {.timeout = 0});  // so that no retransmission can help
        test.connect(qp);
        while (test.hear<bool>()) qp.perform({});
    });
    const Device device = left->open();
    Borrower local(device, near);
    const Qp qp(device);
    far.connect(qp);
    for (int round = 0; round < 3; ++round) {
        qp.receive();
        const auto socket_is_idle = std::chrono::steady_clock::now() + 60ms;
        while (std::chrono::steady_clock::now() < socket_is_idle) ASSERT_TRUE(local.round_trip());
        far.tell(true);
        ASSERT_THAT(qp.next(), Succeeded());
    }
}

TEST_P(OwnSocket, AKilledProcessHoldsUpNoOtherAndLeavesNoFramesToTheNext) {
    Peer victim(lender_on(*right));
    const Peer worker(lender_on(*right)), heir(lender_on(*right));
    const Device device = left->open();
    std::optional<Borrower> doomed(std::in_place, device, victim);
    Borrower busy(device, worker);
    victim.stop();
    doomed->post_round();
    busy.post_round();
    doomed.reset();
    ASSERT_TRUE(busy.round_succeeds());
    busy.post_round();
    victim.kill();
    EXPECT_TRUE(busy.round_succeeds());

    Borrower next(device, heir);
    {
        const StoppedKeeper keeper(*right);
        EXPECT_TRUE(next.round_trip());
        EXPECT_TRUE(busy.round_trip());
    }
    EXPECT_THAT(run(right->fabric.command("stats", {"--prometheus"})).output,
                ::testing::ContainsRegex("softhca_adapter_rx_drops_total[^ ]* 0\n"));
}

TEST_P(OwnSocket, AProcessOfAnotherUserInAnotherNamespaceHasASocketToo) {
    const Peer first(lender_on(*right));
    const Peer stranger([&](const SideChannel& test) {
        test.hear<char>();
        // Here too the address can be bound, but no frame from it would reach the network.
        const Host elsewhere;
        elsewhere.shell(os::text("ip link set lo up; ip address add ", right->address, " dev lo"));
        elsewhere.move_in();
        for (const auto& [name, value] : right->variables()) setenv(name.c_str(), value.c_str(), 1);
        const Device device;
        const Buffer block(device, block_size);
        const Qp qp(device);
        os::check(seteuid(65534), "seteuid");
        test.connect(qp);
        test.tell(block.remote());
        for (;;) pause();
    });
    const Device device = left->open();
    const Borrower starts_keeper(device, first);
    Borrower borrower(device, stranger);
    const StoppedKeeper keeper(*right);
    EXPECT_TRUE(borrower.round_trip());
}

TEST_P(OwnSocket, AKeeperThatHasNoSocketToLendRelaysTheFrames) {
    const Peer lender([&](const SideChannel& test) {
        const rlimit few{150, 150};
        os::check(setrlimit(RLIMIT_NOFILE, &few), "setrlimit");
        lender_on (*right)(test);
    });
    const Device device = left->open();
    EXPECT_TRUE(Borrower(device, lender).round_trip());
    EXPECT_EQ(right->shell("ss -Huan sport = 4791 | wc -l"), "1\n");
}

TEST_P(OwnSocket, ARunWithFramesForTwoProcessesReachesBoth) {
    const auto mailbox = [&](const SideChannel& test) {
        const Device device = right->open();
        const Buffer inbox(device, 100);
        const Qp qp(device, {.type = IBV_QPT_UD});
        qp.connect({});
        qp.receive({inbox.all()});
        test.tell(qp.address().qpn);
        test.tell(qp.next().status);
        for (;;) pause();
    };
    const Peer one(mailbox), other(mailbox);
    const transport::NetworkHeader header{transport::ip("198.51.100.9"),
                                          transport::ip(right->address)};
    Data run;
    for (const Peer* peer : {&one, &other}) {
        const auto frame =
            transport::build_frame(header, {.service = transport::Service::ud,
                                            .destination_qp = peer->hear<std::uint32_t>(),
                                            .qkey = usual_qkey});
        run.insert(run.end(), frame.begin() + 28, frame.end());
    }

    // Within one machine a run arrives whole, as it does after a NIC's receive offload.
    right->shell("ip link set lo up; ip address add 198.51.100.9 dev lo");
    right->move_in();
    const os::Descriptor sender(socket(AF_INET, SOCK_DGRAM, 0));
    const sockaddr_in from{AF_INET, htons(header.source_port), {inet_addr("198.51.100.9")}};
    const sockaddr_in to{AF_INET, htons(4791), {inet_addr(right->address.c_str())}};
    const int segment_size = static_cast<int>(run.size() / 2);
    setsockopt(sender.get(), SOL_UDP, UDP_SEGMENT, &segment_size, sizeof segment_size);
    os::check(bind(sender.get(), reinterpret_cast<const sockaddr*>(&from), sizeof from), "bind");
    const StoppedKeeper keeper(*right);
    sendto(sender.get(), run.data(), run.size(), 0, reinterpret_cast<const sockaddr*>(&to),
           sizeof to);
    for (const Peer* peer : {&one, &other}) EXPECT_EQ(peer->hear<ibv_wc_status>(), IBV_WC_SUCCESS);
}

TEST_P(OwnSocket, AProgramThatHasSeenAMessageHasItAcknowledgedWhateverItDoesNext) {
    constexpr int replies = 300;
    // Prompt replies make a program's acknowledgements wait for the next reply.
    const auto replier_that = [&](const std::function<void()>& ends) {
        return [&, ends](const SideChannel& test) {
            const Device device = right->open();
            const Qp qp(device);
            test.connect(qp);
            qp.receive();
            for (int seen = 0;;) {
                ibv_wc completion{};
                if (ibv_poll_cq(qp.cq, 1, &completion) != 1 || completion.opcode != IBV_WC_RECV)
                    continue;
                if (seen++ == replies) ends();
                qp.receive();
                qp.post({});
            }
        };
    };
    const Peer killed(replier_that([] { raise(SIGKILL); }));
    const Peer stopped(replier_that([] { raise(SIGSTOP); }));
    const Peer idle(replier_that([] { pause(); }));
    // The keeper is of no help to a container's first process, which takes it along.
    const Peer exiting(replier_that([] { _exit(0); }));
    const Device device = left->open();
    for (const Peer* replier : {&killed, &stopped, &idle, &exiting}) {
        const Qp qp(device);
        replier->connect(qp);
        for (int i = 0; i < replies; ++i) {
            qp.receive();
            ASSERT_THAT(qp.perform({}), Succeeded());
            ASSERT_THAT(qp.next(), Succeeded());
        }
        std::optional<StoppedKeeper> keeper;
        if (replier == &exiting) keeper.emplace(*right);
        EXPECT_THAT(qp.perform({}), Succeeded());
    }
}

INSTANTIATE_TEST_SUITE_P(, OwnSocket, ::testing::Values(udp_link),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, OwnSocketAnyFamily, ::testing::Values(udp_link, udp6_link),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace softhca::tests
