// When a port's owner polls, as seen from the CPU time of its progress thread.

#include <csignal>
#include <filesystem>
#include <thread>

#include "os/text.hpp"
#include "tests/dpdk/plugin/rig.hpp"
#include "tests/support/files.hpp"
#include "tests/support/scratch_fabric.hpp"

namespace softhca::tests {
namespace {

using namespace std::chrono_literals;

/// A server whose QP is connected and silent, since its client has been killed.
class IdleConnection : public Veth {
protected:
    void connect(const Command& options) {
        left->shell("ip address add " + one + "/24 dev wire");
        right->shell("ip address add " + two + "/24 dev wire");
        const auto pingpong = [](Command words) {
            words.insert(words.end(), {"--", "stdbuf", "-oL", "ibv_rc_pingpong", "-g", "1", "-e"});
            return words;
        };
        Command arguments = options;
        arguments.insert(arguments.end(), {"--address", one});
        server.emplace(left->command(fabric.command("run", pingpong(arguments))));
        ASSERT_TRUE(eventually([&] { return !left->shell("ss -Hltn").empty(); }))
            << server->output();
        owner = options.back() == "--exclusive" ? server->pid() : fabric.keeper_pid();
        EXPECT_TRUE(owner_sleeps()) << "while the QP is in INIT";

        // This is all that ibv_rc_pingpong's client says before it sends.
        right->shell(os::text("bash -c 'exec 3<>/dev/tcp/", one, R"(/18515
            printf "%s\0" 0000:000100:000001:00000000000000000000ffffc6336402 >&3
            head -c 52 <&3
            printf "done\0" >&3')"));
        ASSERT_TRUE(server->wait_for_output("remote address")) << server->output();
    }

    bool owner_sleeps() const {
        return eventually([&] {
            const auto before = cpu_time();
            std::this_thread::sleep_for(100ms);
            return cpu_time() == before;
        });
    }
    bool owner_polls() const {
        return eventually([&, before = cpu_time()] { return cpu_time() > before + 30ms; });
    }

    ScratchFabric fabric;
    std::optional<Process> server;
    pid_t owner = 0;

private:
    std::chrono::nanoseconds cpu_time() const {
        for (const auto& task :
             std::filesystem::directory_iterator(os::text("/proc/", owner, "/task"))) {
            if (contents_of(task.path() / "comm") == "softhca\n")
                return std::chrono::nanoseconds(std::stol(contents_of(task.path() / "schedstat")));
        }
        ADD_FAILURE() << "the owner has no progress thread";
        return {};
    }
};

TEST_F(IdleConnection, IsPolledByTheKeeperUntilItsProgramIsKilled) {
    const Command link{"--address", one, "--link", "dpdk:" + wire};
    ASSERT_EQ(run(left->command(fabric.command("up", link))).status, 0);
    ASSERT_NO_FATAL_FAILURE(connect({"--link", "dpdk:" + wire}));
    EXPECT_TRUE(owner_polls());
    server->signal(SIGKILL);
    EXPECT_TRUE(owner_sleeps());
}

TEST_F(IdleConnection, IsPolledByAnExclusiveProgramThatWaitsForAnEvent) {
    ASSERT_NO_FATAL_FAILURE(connect({"--link", "dpdk:" + wire, "--exclusive"}));
    EXPECT_TRUE(owner_polls());
}

TEST_F(IdleConnection, IsNotPolledIfTheUserChoosesToSleep) {
    ASSERT_NO_FATAL_FAILURE(connect({"--link", "dpdk:" + wire + ",idle=sleep"}));
    EXPECT_TRUE(owner_sleeps());
}

}  // namespace
}  // namespace softhca::tests
