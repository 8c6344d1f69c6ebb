// XRC domains that files stand for, across contexts and processes.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include "os/race_detector.hpp"
#include "os/text.hpp"
#include "tests/verbs-provider/verbs/xrc.hpp"

namespace softhca::tests {
namespace {

using ::testing::Contains;

class XrcFile : public ::testing::Test {
protected:
    /// The errno of ibv_open_xrcd, or 0.
    int try_open(const Device& device, int flags) const {
        const Handle<ibv_xrcd> domain(open_xrcd(device, file.get(), flags));
        return error_of(domain.get());
    }

    static Pair connect_to(const Device& device, ibv_xrcd* domain) {
        return Pair(device, {.type = IBV_QPT_XRC_SEND}, {.type = IBV_QPT_XRC_RECV, .xrcd = domain});
    }

    const os::Descriptor file{memfd_create("domain", MFD_CLOEXEC)};
};

TEST_F(XrcFile, HasADomainFromItsCreationToItsLastClosing) {
    const Device device, other;
    EXPECT_EQ(try_open(device, 0), EAGAIN);
    auto created = own(open_xrcd(device, file.get(), O_CREAT | O_EXCL));
    for (const Device* context : {&device, &other}) {
        EXPECT_EQ(try_open(*context, O_CREAT | O_EXCL), EINVAL);
        EXPECT_EQ(try_open(*context, O_EXCL), EINVAL);
        EXPECT_EQ(try_open(*context, O_CREAT), 0);
    }
    auto opened = own(open_xrcd(other, file.get(), 0));
    created.reset();
    EXPECT_EQ(try_open(device, O_CREAT | O_EXCL), EINVAL);
    opened.reset();
    EXPECT_EQ(try_open(device, 0), EAGAIN);
    EXPECT_EQ(try_open(device, O_CREAT | O_EXCL), 0);
}

TEST_F(XrcFile, LosesItsDomainWhenTheOpenerClosesItAndNotWhenAChildDoes) {
    const Device device;
    auto domain = own(open_xrcd(device, file.get()));
    const Peer sleeper([](const SideChannel&) { pause(); });
    Peer closer([&](const SideChannel&) { domain.reset(); });
    EXPECT_EQ(closer.wait(), 0);
    EXPECT_EQ(try_open(device, 0), 0);
    domain.reset();
    EXPECT_EQ(try_open(device, 0), EAGAIN);
}

TEST_F(XrcFile, KeepsADomainThatAChildHasOpenedToo) {
    if (os::race_detector::is_present())
        GTEST_SKIP() << "ThreadSanitizer allows no thread in the child of a threaded process";
    const Device device;
    auto domain = own(open_xrcd(device, file.get()));
    const Peer child([&](const SideChannel& test) {
        const auto opened = own(open_xrcd(device, file.get(), 0));
        test.meet();
        for (;;) pause();
    });
    child.meet();
    domain.reset();
    EXPECT_EQ(try_open(device, 0), 0);
}

TEST_F(XrcFile, HasADomainOnEachAdapter) {
    if (rerun_with({"--address", "127.0.0.2", "--address", "127.0.0.3"})) return;
    const Device first(0), second(1);
    const auto created = own(open_xrcd(first, file.get()));
    EXPECT_EQ(try_open(second, 0), EAGAIN);
}

TEST_F(XrcFile, DoesNotPassItsDomainToALaterFile) {
    const Device device;
    std::vector<Handle<ibv_xrcd>> domains;
    for (int i = 0; i < 3; ++i) {  // most file systems would give each the same inode number
        const std::unique_ptr<FILE, int (*)(FILE*)> removed(std::tmpfile(), std::fclose);
        domains.push_back(own(open_xrcd(device, fileno(removed.get()), O_CREAT | O_EXCL)));
    }
    EXPECT_EQ(domains.size(), 3);
}

TEST_F(XrcFile, HasOneCreatorAmongProcessesAndNoDomainOnceThatIsDead) {
    const auto compete = [&](const SideChannel& test) {
        const Device device;
        test.meet();
        test.tell(error_of(open_xrcd(device, file.get(), O_CREAT | O_EXCL)));
        for (;;) pause();
    };
    std::array<Peer, 3> peers{Peer(compete), Peer(compete), Peer(compete)};
    for (const Peer& peer : peers) peer.meet();
    std::vector<int> errors;
    errors.reserve(peers.size());
    for (const Peer& peer : peers) errors.push_back(peer.hear<int>());
    EXPECT_THAT(errors, ::testing::UnorderedElementsAre(0, EINVAL, EINVAL));

    const Device device;
    EXPECT_EQ(try_open(device, 0), 0);
    for (Peer& peer : peers) peer.kill();
    EXPECT_EQ(try_open(device, 0), EAGAIN);
    EXPECT_EQ(try_open(device, O_CREAT | O_EXCL), 0);
}

TEST_F(XrcFile, LetsAConnectionReachTheSrqAndKeysOfAnotherContext) {
    const Device device, other;
    const auto created = own(open_xrcd(device, file.get()));
    const auto opened = own(open_xrcd(other, file.get(), 0));
    const XrcTarget target(other, opened.get());
    const Pair pair = connect_to(device, created.get());
    Buffer source(device, target.buffer.bytes.size());
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE}) {
        source.fill(opcode + 1);
        EXPECT_THAT(pair.a.perform({.opcode = opcode,
                                    .local = {source.all()},
                                    .remote = target.buffer.remote(),
                                    .xrc_srq = target.number}),
                    Succeeded());
        EXPECT_EQ(target.buffer.bytes, source.bytes);
    }
    EXPECT_THAT(next_completion(target.cq.get()), Succeeded());
}

TEST_F(XrcFile, AMessageForAnotherProcessesSrqFailsAndSaysWhy) {
    const Peer peer([&](const SideChannel& test) {
        const Device device;
        const auto domain = own(open_xrcd(device, file.get()));
        const XrcTarget target(device, domain.get());
        test.tell(target.number);
        test.tell(getpid());
        for (;;) pause();
    });
    const auto number = peer.hear<std::uint32_t>();
    const auto pid = peer.hear<pid_t>();
    const Device device;
    const auto domain = own(open_xrcd(device, file.get(), 0));
    const XrcTarget bystander(device, domain.get());
    EXPECT_NE(bystander.number, number);

    const Pair pair = connect_to(device, domain.get());
    const Messages messages;
    EXPECT_THAT(pair.a.perform({.xrc_srq = number}), Completed(IBV_WC_REM_INV_REQ_ERR));
    EXPECT_THAT(completions_in(bystander.cq.get()), IsEmpty());
    EXPECT_THAT(messages.lines(),
                Contains(AllOf(HasSubstr("says: "), HasSubstr(os::text("process ", pid)),
                               HasSubstr("give each process its own receive QP"))));
}

TEST_F(XrcFile, AMessageForTheParentsSrqDoesNotLandInTheChildsCopy) {
    if (os::race_detector::is_present())
        GTEST_SKIP() << "ThreadSanitizer allows no thread in the child of a threaded process";
    const Device device;
    const auto domain = own(open_xrcd(device, file.get()));
    const XrcTarget target(device, domain.get());
    Peer child([&](const SideChannel&) {
        const Pair pair = connect_to(device, domain.get());
        EXPECT_THAT(pair.a.perform({.xrc_srq = target.number}), Completed(IBV_WC_REM_INV_REQ_ERR));
    });
    EXPECT_EQ(child.wait(), 0);
}

}  // namespace
}  // namespace softhca::tests
