// Servers and clients of librdmacm: in crowds, over time, and among crashes.

#include <csignal>
#include <random>
#include <thread>

#include "tests/verbs-provider/servers/fixture.hpp"
#include "tests/verbs-provider/servers/footprint.hpp"

namespace softhca::tests {
namespace {

const std::string serve_for_ever = "serve=1000000000";

/// A server does something to itself at each stage of its start, and then serves one client.
template <typename Base>
class ServerTest : public Base {
protected:
    void expect_service(const Command& steps) const {
        SCOPED_TRACE(testing::PrintToString(steps));
        this->start_afresh();
        fs::resize_file(this->report_file(), 0);
        const Process server(this->launch() + this->reporting_host() + steps + Command{"serve=1"});
        ASSERT_TRUE(this->reports("serving")) << this->report() << server.output();
        EXPECT_EQ(run(this->script({"call=7471"})).output, "done\n");
        EXPECT_TRUE(this->reports("done")) << this->report() << server.output();
    }

    void expect_service_whenever(const Command& change) const {
        expect_service(change + Command{"listen=7471"});
        expect_service(Command{"open", "qp"} + change + Command{"listen=7471"});
        expect_service(Command{"listen=7471"} + change);
    }
};

using Server = ServerTest<HostTest>;
using RootServer = ServerTest<RootTest>;
using Connections = HostTest;

TEST_F(Server, Daemonises) {
    expect_service_whenever({"daemon"});
    expect_service_whenever({"fork_twice"});
}

TEST_F(Server, ClosesAllDescriptorsButItsChannel) {
    expect_service_whenever({"close"});
}

TEST_F(RootServer, DropsRoot) {
    expect_service_whenever({"setuid=" + alice});
}

TEST_F(RootServer, DoesAllOfThat) {
    expect_service_whenever({"fork_twice", "close", "redirect", "setuid=" + alice});
    expect_service_whenever({"setuid=" + alice, "daemon", "close"});
}

TEST_F(RootServer, TwoUsersConnectOnASharedFabric) {
    const Command shared = launch({"--shared"}) + Command{host};
    Process server(as(alice) + shared + Command{"listen=7471", "serve=1"});
    ASSERT_TRUE(server.wait_for_output("serving")) << server.output();
    EXPECT_EQ(run(as(bob) + shared + Command{"call=7471"}).output, "done\n");
}

TEST_F(Server, ThatClosesItsChannelFreesItsPort) {
    const Process first(launch() + reporting_host() + Command{"listen=7471", "closefrom", "pause"});
    ASSERT_TRUE(reports("paused")) << report();
    EXPECT_TRUE(eventually([&] { return run(script({"listen=7471"})).status == 0; }));
}

TEST_F(Dapl, DtestNeedsNoConfiguration) {
    if (is_sanitized) GTEST_SKIP() << "dtest cannot load a sanitized provider";
    // dtest also listens on a fixed TCP port, so it gets a network of its own.
    const Command apart{"unshare", "--map-root-user", "--net", "sh", "-c"};
    if (run(apart + Command{"command -v dtest && ip link set lo up"}).status != 0) {
        GTEST_SKIP() << "needs dapl2-utils, iproute2 and user namespaces";
    }
    const std::string both_ends = R"(
        ip link set lo up
        "$@" dtest -P softhca0 -b 4096 -B 10 &
        until ss -Hltn | grep -q .; do sleep 0.01; done
        "$@" dtest -P softhca0 -b 4096 -B 10 -h 127.0.0.1 && wait $!)";
    const Outcome outcome = run(apart + Command{both_ends, "sh"} + launch());
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.output, HasSubstr("PASSED"));
}

TEST_F(Connections, TwentyLaunchersStartAtOnceOnAColdFabric) {
    // All wait at a pipe until its writer closes it. Each calls its own port until it is served.
    const std::string start_all = R"(
        { sleep 0.2; } | {
            exec 3<&0
            for port in $(seq 7001 7010); do
                (read -r _ <&3; exec "$@" listen=$port serve=1) &
                (read -r _ <&3; exec "$@" insist=$port) &
            done
            wait
        } 2>&1 | grep -v -e serving -e "nothing listens there")";
    std::string all_done;
    for (int i = 0; i < 20; ++i) all_done += "done\n";
    EXPECT_EQ(run(Command{"sh", "-c", start_all, "sh"} + script({})).output, all_done);
}

TEST_F(Connections, AThousandAtOnceAllSucceed) {
    Process server(script({"listen=7471", "serve=1000"}));
    ASSERT_TRUE(server.wait_for_output("serving"));
    EXPECT_EQ(run(script({"crowd=7471,1000"})).output, "done\n");
    EXPECT_EQ(server.wait(), 0) << server.output();
}

TEST_F(Connections, CyclesLeaveNothingBehind) {
    Process server(script({"listen=7471", serve_for_ever}));
    ASSERT_TRUE(server.wait_for_output("serving"));
    const std::string many = is_sanitized ? "cycle=7471,500" : "cycle=7471,5000";
    Process client(script({"cycle=7471,100", "pause=early", many, "pause=late"}));
    ASSERT_TRUE(client.wait_for_output("paused early")) << client.output();
    std::map<pid_t, Footprint> early;
    for (const pid_t process : {server.pid(), client.pid(), fabric.daemon_pid()}) {
        early[process] = Footprint::of(process);
    }

    client.signal(SIGUSR1);
    ASSERT_TRUE(client.wait_for_output("paused late")) << client.output();
    constexpr long slack_kib = 256;  // 50 bytes a cycle
    for (const auto& sample : early) {
        const auto is_level = [&] {
            const Footprint now = Footprint::of(sample.first);
            // Sanitizers hold on to freed memory.
            return now.descriptors <= sample.second.descriptors &&
                   (is_sanitized || now.resident_kib <= sample.second.resident_kib + slack_kib);
        };
        EXPECT_TRUE(eventually(is_level))
            << "from " << sample.second.descriptors << " descriptors and "
            << sample.second.resident_kib << " KiB to " << Footprint::of(sample.first).descriptors
            << " and " << Footprint::of(sample.first).resident_kib;
    }
}

/// Servers and clients that are killed and replaced, around one pair that is left alone.
class Chaos : public HostTest {
protected:
    static constexpr std::size_t count = 3;
    static constexpr int first_port = 7001;

    /// It listens at its first attempt, or fails.
    void start_server(std::size_t index) {
        Process& server = servers[index].emplace(
            script({os::text("listen=", first_port + index), serve_for_ever}));
        ASSERT_TRUE(server.wait_for_output("serving")) << server.output();
    }
    void start_client(std::size_t index) {
        clients[index].emplace(script({"pester=7001,7002,7003"}));
    }

    static void kill_living(Process& victim) {
        victim.signal(SIGKILL);
        ASSERT_EQ(victim.wait(), 128 + SIGKILL) << last_words(victim);
    }

    void strike(std::mt19937& random) {
        const std::size_t index = random() % count;
        const std::size_t choice = random() % 10;
        if (choice == 0) {
            ASSERT_TRUE(eventually([&] { return fabric.daemon_pid() != 0; }));
            fabric.kill_daemon();
        } else if (choice <= 5) {
            kill_living(*servers[index]);
            start_server(index);
        } else {
            kill_living(*clients[index]);
            start_client(index);
        }
    }

    static void expect_more(const Process& process, const std::string& line) {
        const std::size_t before = process.output().size();
        EXPECT_TRUE(eventually([&] {
            return process.output().find(line, before) != std::string::npos;
        })) << "no more of '"
            << line << "' after:\n"
            << last_words(process);
    }

    static std::string last_words(const Process& process) {
        const std::string all = process.output();
        return all.substr(all.size() - std::min<std::size_t>(all.size(), 400));
    }

    std::array<std::optional<Process>, count> servers;
    std::array<std::optional<Process>, count> clients;
};

TEST_F(Chaos, SurvivorsCarryOn) {
    const char* given = std::getenv("CHAOS_SEED");
    const unsigned long seed = given != nullptr ? std::stoul(given) : 1;
    std::cout << "CHAOS_SEED=" << seed << '\n';
    std::mt19937 random(seed);

    Process steady_server(script({"listen=7000", "serve=1"}));
    ASSERT_TRUE(steady_server.wait_for_output("serving"));
    Process steady_client(script({"converse=7000"}));
    ASSERT_TRUE(steady_client.wait_for_output("read"));
    for (std::size_t i = 0; i < count; ++i) start_server(i);
    for (std::size_t i = 0; i < count; ++i) start_client(i);

    for (int strikes = 0; strikes < 60 && !HasFailure(); ++strikes) {
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 40'000));
        strike(random);
    }

    expect_more(steady_client, "read");
    for (const auto& client : clients) {
        for (std::size_t i = 0; i < count && !HasFailure(); ++i) {
            expect_more(*client, os::text("called ", first_port + i));
        }
    }
    for (auto& server : servers) kill_living(*server);
}

}  // namespace
}  // namespace softhca::tests
