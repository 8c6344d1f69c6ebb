// The umad and issm nodes, through stock libibumad.
#include <fcntl.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <thread>

#include "fabric/ipc/device_view.hpp"
#include "tests/daemon/management/umad_support.hpp"
#include "tests/support/capture_file.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "transport/mad/echo.hpp"

namespace softhca::tests {
namespace {

namespace rmpp = transport::mad::rmpp;

constexpr int patient_ms = 30'000;

/// Gives a process that has not looked for devices yet two adapters on a fabric of its own.
class TwoPorts : public ::testing::Test {
protected:
    static constexpr auto server_ip = "198.51.100.2";
    static constexpr UmadAgent::Options serving{UmadAgent::serves_get, 0, "softhca1"};

    TwoPorts() {
        setenv("SOFTHCA_FABRIC", fabric.folder().c_str(), 1);
        setenv("SOFTHCA_ADDRESS", "198.51.100.1,198.51.100.2", 1);
    }

    void expect_a_transaction(const UmadAgent& client, const UmadAgent& server) const {
        client.send(Umad::request().to(server_ip), patient_ms);
        server.send(server.receive().response());
        EXPECT_EQ(client.receive().header().method, Method::get_response);
    }

    void expect_long_response(std::size_t size) const {
        const UmadAgent client({.rmpp_version = 1});
        const UmadAgent server({UmadAgent::serves_get, 1, "softhca1"});
        client.send(Umad::request().to(server_ip), 200, 100);
        const Umad sent = server.receive().long_response(size);
        server.send(sent);
        const Umad received = client.receive();
        ASSERT_EQ(received.status, 0);
        EXPECT_TRUE(received.data() == sent.data()) << size << " became " << received.bytes.size();
    }

    ScratchFabric fabric;
};

TEST_F(TwoPorts, ARequestReachesItsServerAndTheResponseItsAskerAlone) {
    const UmadAgent client;
    const UmadAgent bystander;
    const UmadAgent server(serving);
    client.send(Umad::request({.management_class = test_class, .transaction = 77}).to(server_ip),
                patient_ms);

    const Umad request = server.receive();
    EXPECT_EQ(request.header().transaction & UINT32_MAX, 77U);
    EXPECT_NE(request.header().transaction >> 32, 0U);
    EXPECT_EQ(os::text(transport::IpAddress::from(request.address.gid)), "198.51.100.1");
    server.send(request.response());
    server.send(request.response());

    EXPECT_EQ(client.receive().header().transaction, request.header().transaction);
    EXPECT_FALSE(is_readable(client.port));
    EXPECT_FALSE(is_readable(bystander.port));
    EXPECT_TRUE(eventually([] { return hw_counter("rx_drops") == 1; }));
}

TEST_F(TwoPorts, AnUnansweredRequestIsRepeatedAndThenComesBack) {
    const UmadAgent client;
    const UmadAgent server(serving);
    client.send(Umad::request().to(server_ip), 10, 2);
    EXPECT_EQ(client.receive().status, ETIMEDOUT);
    for (int copy = 0; copy < 3; ++copy) EXPECT_EQ(server.receive().header().method, Method::get);
    EXPECT_FALSE(is_readable(server.port));
}

TEST_F(TwoPorts, WhatNobodyServesGetsItsStatus) {
    const UmadAgent client;
    const UmadAgent server(serving);
    const std::vector<std::pair<Header, int>> cases{
        {{.base_version = 9, .management_class = test_class}, 0x04},
        {{.management_class = test_class, .class_version = 9}, 0x04},
        {{.management_class = test_class, .method = Method::set}, 0x08},
        {{.management_class = Class::device}, 0x0c},
        {{.management_class = Class::performance, .attribute = 0x7777}, 0x0c},
    };
    for (const auto& [header, status] : cases)
        EXPECT_EQ(client.ask(Umad::request(header).to(server_ip)).header().status, status);

    Umad of_no_port = Umad::request({.management_class = Class::performance, .attribute = 0x12});
    of_no_port.bytes[65] = 2;
    EXPECT_EQ(client.ask(of_no_port).header().status, 0x1c);
}

TEST_F(TwoPorts, WrongCallsAreRefusedWithTheReason) {
    const Messages messages;
    const UmadAgent client;
    std::optional<UmadAgent> server(UmadAgent::Options{UmadAgent::serves_get});
    EXPECT_LT(client.try_register({UmadAgent::serves_get}), 0);
    EXPECT_EQ(client.try_send(Umad::request({.management_class = test_class}, 300)), EINVAL);
    client.send(Umad::request(), patient_ms);
    EXPECT_EQ(client.try_send(Umad::request(), patient_ms), EINVAL);
    EXPECT_EQ(client.try_send(Umad::request()), EINVAL);
    EXPECT_THAT(messages.lines(),
                ElementsAre(HasSubstr("another agent"), HasSubstr("RMPP"),
                            HasSubstr("still under way"), HasSubstr("still under way")));
    server.reset();
    EXPECT_GE(client.try_register({UmadAgent::serves_get}), 0);
}

TEST_F(TwoPorts, EveryAdapterSaysWhoItIs) {
    const Device target(1);
    Umad probe = Umad::request().to(server_ip);
    probe.bytes = transport::mad::echo::request(1);
    const auto identity = transport::mad::echo::identity_in(UmadAgent().ask(probe).bytes);
    ASSERT_TRUE(identity);
    EXPECT_EQ(identity->guid, be64toh(ibv_get_device_guid(target.context->device)));
    EXPECT_EQ(os::text(identity->address), server_ip);
}

TEST_F(TwoPorts, RmppCarriesAnyLength) {
    constexpr std::size_t table_of_paths = 56 + 64 * 64 * 64;
    for (const std::size_t size : {40UL, 255UL, 256UL, 257UL, 472UL, table_of_paths})
        expect_long_response(size);
}

TEST_F(TwoPorts, RmppMakesUpForLostAndRepeatedSegments) {
    setenv("SOFTHCA_FAULT", "drop,every=13;duplicate,every=7", 1);
    setenv("SOFTHCA_CAPTURE", (fabric.scratch() / "mads.pcapng").c_str(), 1);
    expect_long_response(30'000);
    EXPECT_GT(
        std::ranges::count_if(frames_in(fabric.scratch() / "mads.pcapng"),
                              [](const auto& one) { return one.comment.find("drop") != -1UL; }),
        10);
}

TEST_F(TwoPorts, AnAgentWithoutRmppSeesSegmentsAndCanStopThem) {
    const UmadAgent client;
    const UmadAgent server({UmadAgent::serves_get, 1, "softhca1"});
    client.send(Umad::request().to(server_ip), patient_ms);
    server.send(server.receive().long_response(1000));

    Umad segment = client.receive();
    const rmpp::Fields first = rmpp::Fields::of(segment.bytes);
    EXPECT_EQ(first.flags, rmpp::Fields::active | rmpp::Fields::first);
    EXPECT_EQ(first.length, 960U + 5 * 4);
    segment.bytes[3] ^= transport::mad::response_bit;
    rmpp::stop_or_abort(rmpp::Reason::no_resources).write_to(segment.bytes);
    client.send(segment);
    EXPECT_EQ(server.receive().status, ECONNABORTED);
}

TEST_F(TwoPorts, ALongResponseThatAShortOneOvertakesIsAborted) {
    const UmadAgent client({.rmpp_version = 1});
    const UmadAgent server(serving);
    client.send(Umad::request().to(server_ip), patient_ms);
    const Umad request = server.receive();
    const auto answer_to_segment = [&](std::uint32_t number, std::uint8_t flags) {
        Umad segment = request.response();
        rmpp::Fields{.flags = flags, .segment = number, .length = 220}.write_to(segment.bytes);
        server.send(segment);
        return rmpp::Fields::of(server.receive().bytes).type;
    };
    EXPECT_EQ(answer_to_segment(1, rmpp::Fields::active | rmpp::Fields::first), rmpp::Type::ack);
    server.send(request.response());
    EXPECT_EQ(answer_to_segment(2, rmpp::Fields::active | rmpp::Fields::last), rmpp::Type::abort);
    EXPECT_EQ(client.receive().bytes.size(), 256U);
    EXPECT_FALSE(is_readable(client.port));
}

TEST_F(TwoPorts, ALongResponseToAFullNodeWaitsForRoom) {
    if (is_sanitized) GTEST_SKIP() << "64 MiB of segments take too long under a sanitizer";
    const UmadAgent client({UmadAgent::serves_get, 1});
    const UmadAgent server({UmadAgent::serves_get, 1, "softhca1"});
    client.send(Umad::request().to(server_ip), patient_ms);
    const Umad response = server.receive().long_response(1000);

    Umad ballast = Umad::request({.management_class = test_class}, transport::mad::max_message_size)
                       .to("198.51.100.1");
    rmpp::Fields{}.write_to(ballast.bytes);
    for (std::uint64_t count = 0; count < 4; ++count) {
        Header{.management_class = test_class, .transaction = count}.write_to(ballast.bytes);
        server.send(ballast);
    }
    const Messages messages;
    EXPECT_EQ(client.try_send(Umad::request()), ENOMEM);
    server.send(response);

    for (int count = 0; count < 4; ++count)
        EXPECT_EQ(client.receive().header().method, Method::get);
    EXPECT_TRUE(client.receive().data() == response.data());
}

TEST_F(TwoPorts, ALongMessageMeetsTheLimitsOfAProcessWithAnError) {
    const UmadAgent client({.rmpp_version = 1});
    const UmadAgent server({UmadAgent::serves_get, 1, "softhca1"});
    client.send(Umad::request().to(server_ip), patient_ms);
    const Umad response = server.receive().long_response(10'000);
    const Messages messages;
    const auto under_limit = [](auto resource, rlim_t most, const auto& action) {
        rlimit usual{};
        getrlimit(resource, &usual);
        const rlimit tight{most, usual.rlim_max};
        setrlimit(resource, &tight);
        const int error = action();
        setrlimit(resource, &usual);
        return error;
    };
    EXPECT_EQ(under_limit(RLIMIT_FSIZE, 4096, [&] { return server.try_send(response); }), EFBIG);
    if (is_sanitized) return;  // the sanitizers need descriptors of their own

    server.send(response);
    ASSERT_TRUE(is_readable(client.port, default_limit));
    Data record(20'000);
    const auto try_read = [&] {
        return read(client.port, record.data(), record.size()) < 0 ? errno : 0;
    };
    EXPECT_EQ(under_limit(RLIMIT_NOFILE, 1, try_read), EMFILE);
    ASSERT_TRUE(is_readable(client.port));
    EXPECT_TRUE(client.receive().data() == response.data());
}

TEST_F(TwoPorts, AnAgentThatLosesItsMethodsWithTheDaemonCanStillAsk) {
    const UmadAgent first(serving);
    fabric.kill_daemon();
    const UmadAgent second(serving);
    const Messages messages;
    expect_a_transaction(first, second);
    EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("serves no requests")));
}

TEST_F(TwoPorts, AgentsAndTransactionsOutliveTheDaemon) {
    const UmadAgent client;
    const UmadAgent server(serving);
    client.send(Umad::request().to(server_ip), 100, 300);
    server.receive();
    fabric.kill_daemon();
    server.send(server.receive().response());
    const Umad response = client.receive();
    EXPECT_EQ(response.status, 0);
    EXPECT_EQ(response.header().method, Method::get_response);
}

TEST_F(TwoPorts, APortOfAFabricThatIsTakenDownFailsAndFallsSilent) {
    const Messages messages;
    const UmadAgent client;
    fabric::take_down(fabric.settings());
    ASSERT_TRUE(is_readable(client.port, default_limit));
    Data record(320);
    EXPECT_EQ(read(client.port, record.data(), record.size()), -1);
    EXPECT_EQ(errno, ENODEV);
    EXPECT_FALSE(is_readable(client.port));
    EXPECT_EQ(client.try_send(Umad::request()), ENODEV);
}

TEST_F(TwoPorts, APortWhoseFabricGoesDuringACallFallsSilentToo) {
    const Messages messages;
    const UmadAgent client;
    const pid_t daemon = fabric.daemon_pid();
    ASSERT_EQ(kill(daemon, SIGSTOP), 0);
    // A process knows that its fabric is down by the removal of this file.
    EXPECT_TRUE(std::filesystem::remove(fabric.folder() / fabric::state_folder_name / "directory"));
    const std::jthread killer([daemon] {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));  // for the call to begin
        kill(daemon, SIGKILL);
    });
    EXPECT_EQ(client.try_send(Umad::request()), ENODEV);
    EXPECT_FALSE(is_readable(client.port));
}

TEST_F(TwoPorts, AForkedChildServesAfterItsParentHasClosedThePort) {
    const UmadAgent client;
    std::optional<UmadAgent> server(serving);
    Peer child([&](const SideChannel&) { server->send(server->receive().response()); });
    server.reset();
    EXPECT_EQ(client.ask(Umad::request().to(server_ip)).header().status, 0);
    EXPECT_EQ(child.wait(), 0);
}

TEST_F(TwoPorts, AThreadThatWaitsInReadLetsOthersWriteAndCanBeCancelled) {
    static std::atomic<ssize_t> count;
    UmadAgent client;
    const UmadAgent server(serving);
    fcntl(client.port, F_SETFL, 0);
    pthread_t reader{};
    const auto keep_reading = [](void* port) -> void* {
        static std::array<char, 320> record;
        for (;;) count = read(*static_cast<int*>(port), record.data(), record.size());
    };
    ASSERT_EQ(pthread_create(&reader, nullptr, keep_reading, &client.port), 0);
    client.send(Umad::request().to(server_ip), patient_ms);
    server.send(server.receive().response());
    EXPECT_TRUE(eventually([] { return count == 320; }));
    pthread_cancel(reader);
    pthread_join(reader, nullptr);
    expect_a_transaction(client, server);
}

TEST_F(TwoPorts, HeadersAreShortUntilAProgramAsksForThePkeyIndex) {
    const os::Descriptor port(open("/dev/infiniband/umad0", O_RDWR));
    std::array<std::uint32_t, 7> agent{};  // the kernel's header clashes with libibumad's
    ASSERT_EQ(ioctl(port.get(), _IOWR(0x1b, 1, decltype(agent)), agent.data()), 0);
    EXPECT_EQ(ioctl(port.get(), _IO(0x1b, 3)), -1) << "it is too late for ENABLE_PKEY";
    struct {
        std::array<std::uint32_t, 14> header;
        transport::mad::MadBytes mad;
    } record{{agent[0], 0, patient_ms, 0, 0, htobe32(1)}};
    Header{.management_class = Class::performance, .attribute = 1}.write_to(record.mad);
    ASSERT_EQ(write(port.get(), &record, sizeof record), 312);
    EXPECT_EQ(read(port.get(), &record, 100), -1);
    ASSERT_EQ(read(port.get(), &record, sizeof record), 312);
    EXPECT_EQ(Header::of(record.mad).method, Method::get_response);
}

TEST_F(TwoPorts, IssmHasOneHolderAtATimeAndShowsInTheCapabilities) {
    setenv("SOFTHCA_LINK_LAYER", "infiniband", 1);
    const auto is_sm = [] {
        const std::string mask = contents_of("/sys/class/infiniband/softhca1/ports/1/cap_mask");
        return (std::stoul(mask, nullptr, 16) & IBV_PORT_SM) != 0;
    };
    constexpr auto node = "/dev/infiniband/issm1";
    Peer holder([](const SideChannel& test) {
        test.tell(open(node, O_RDWR));
        test.meet();
    });
    ASSERT_GE(holder.hear<int>(), 0);
    EXPECT_TRUE(eventually(is_sm));
    EXPECT_EQ(open(node, O_RDWR | O_NONBLOCK), -1);
    EXPECT_EQ(errno, EAGAIN);

    std::thread successor([] { EXPECT_TRUE(os::Descriptor(open(node, O_RDWR))); });
    holder.kill();
    successor.join();
    EXPECT_TRUE(eventually([&] { return !is_sm(); }));
}

TEST_F(TwoPorts, PerfqueryShowsRealTrafficAndResetsIt) {
    if (is_sanitized) GTEST_SKIP() << "stock programs cannot load a sanitized provider";
    const Device device;
    const Pair pair(device);
    const Buffer buffer(device, 10'240);
    pair.a.perform({IBV_WR_RDMA_WRITE, {buffer.all()}, buffer.remote()});
    const auto figure = [&](const char* option, const std::string& name) {
        const Outcome outcome =
            run(fabric.command("run", {"--address", "198.51.100.1", "perfquery", option}));
        const std::size_t line = outcome.output.find(name + ":");
        must(line == std::string::npos ? ENOMSG : 0, outcome.output.c_str());
        return std::stoul(outcome.output.substr(outcome.output.find_first_of("0123456789", line)));
    };
    ASSERT_GT(hw_counter("tx_bytes"), 10'240U);
    EXPECT_EQ(figure("-x", "PortXmitData"), hw_counter("tx_bytes") / 4);
    EXPECT_EQ(figure("-r", "PortRcvPkts"), hw_counter("rx_pkts"));
    EXPECT_EQ(figure("-r", "PortRcvPkts"), 0U);
    EXPECT_EQ(figure("-x", "PortRcvPkts"), hw_counter("rx_pkts"));
}

}  // namespace
}  // namespace softhca::tests
