#pragma once

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/ipc/subnet.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "tests/support/tcp_port.hpp"

namespace softhca::tests {

/// Adapter N has the address 198.51.100.N and, if they come up in order, the switch's port N.
class SubnetFixture : public ::testing::Test {
protected:
    static std::string address(int adapter) { return os::text("198.51.100.", adapter); }

    Outcome bring_up(int first, int last, const std::string& manager = "builtin") const {
        Command options{"--link-layer", "infiniband", "--subnet-manager", manager};
        for (int n = first; n <= last; ++n)
            options.insert(options.end(), {"--address", address(n)});
        return run(fabric.command("up", options));
    }

    /// What the daemon publishes of that port of the switch. 0 is the switch itself.
    fabric::EndPort node(std::size_t port) const {
        const os::Descriptor folder(
            open((fabric.folder() / fabric::state_folder_name).c_str(), O_PATH | O_CLOEXEC));
        const auto state = fabric::read_subnet(folder);
        return state ? state->nodes.at(port) : fabric::EndPort{};
    }
    std::string lid(std::size_t port) const { return std::to_string(node(port).lid); }
    std::string guid(std::size_t port) const { return os::text(os::Hex{node(port).guid}); }

    ScratchFabric fabric;
};

class SubnetTools : public SubnetFixture {
protected:
    void SetUp() override {
        if (is_sanitized) GTEST_SKIP() << "a stock program cannot load a sanitized provider";
        if (run({"sh", "-c", "command -v opensm && command -v ibportstate"}, tools).status != 0) {
            GTEST_SKIP() << "needs the packages opensm and infiniband-diags";
        }
    }

    Command on(int adapter, const std::string& line) const {
        return fabric.command("run", {"--address", address(adapter), "sh", "-c", "exec " + line});
    }
    std::string ask(const std::string& line) const { return run(on(1, line), tools).output; }

    /// What the client prints.
    std::string between(int server, int client, const std::string& program) const {
        const std::string port = free_tcp_port();
        const Process listener(on(server, program + " -p " + port));
        EXPECT_TRUE(eventually([&] { return is_listening(port); })) << listener.output();
        return run(on(client, program + " -p " + port + " 127.0.0.1")).output;
    }

    /// Adapter 2 talks to adapter 3 until its port of the switch is disabled.
    void expect_a_disabled_port_to_fail_and_return() const {
        Process events(on(2, "stdbuf -oL ibv_asyncwatch"));
        const std::string port = free_tcp_port();
        // Only a side with a send under way notices, and this one always has some.
        const std::string writer = "stdbuf -oL ib_write_bw -F -D 100 -u 12 -p " + port;
        const Process server(on(2, writer));
        ASSERT_TRUE(eventually([&] { return is_listening(port); })) << server.output();
        Process client(on(3, writer + " 127.0.0.1"));
        ASSERT_TRUE(client.wait_for_output("#bytes")) << client.output();
        ASSERT_TRUE(events.wait_for_output("async event FD")) << events.output();

        ask("ibportstate " + lid(0) + " 2 disable");
        EXPECT_TRUE(events.wait_for_output("IBV_EVENT_PORT_ERR")) << events.output();
        EXPECT_TRUE(client.wait_for_output("Failed status 12")) << client.output();
        EXPECT_THAT(ask("iblinkinfo"), ::testing::ContainsRegex(" 2\\[  \\] ==.*Down/ *Disabled"));

        ask("ibportstate " + lid(0) + " 2 enable");
        EXPECT_TRUE(events.wait_for_output("IBV_EVENT_PORT_ACTIVE")) << events.output();
        EXPECT_THAT(between(2, 3, "ibv_rc_pingpong -e -n 10"), ::testing::HasSubstr("10 iters"));
        for (const std::string& end : {lid(2) + " 1", lid(0) + " 2"}) {
            EXPECT_THAT(ask("perfquery -r " + end),
                        ::testing::ContainsRegex("DownedCounter:\\.+1\n"));
            EXPECT_THAT(ask("perfquery " + end), ::testing::ContainsRegex("DownedCounter:\\.+0\n"));
        }
    }

    /// Debian keeps them in a folder that is not on every user's path.
    const Environment tools{{"PATH", os::text(std::getenv("PATH"), ":/usr/sbin")}};
};

}  // namespace softhca::tests
