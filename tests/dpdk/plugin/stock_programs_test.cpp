#include "tests/dpdk/plugin/rig.hpp"
#include "tests/support/scratch_fabric.hpp"

namespace softhca::tests {
namespace {

/// Each with what its client must print.
using Programs = std::vector<std::pair<Command, std::string>>;
const Programs all_programs{
    {{"ibv_rc_pingpong", "-g", "1", "-c", "-n", "100"}, "100 iters in"},
    {{"ibv_rc_pingpong", "-g", "0", "-c", "-e", "-n", "100"}, "100 iters in"},
    {{"ib_write_bw", "-x", "1", "-F", "-n", "100"}, "65536 +100 "},
};

/// Two hosts, each on a fabric of its own. Their programs meet by TCP over the veth pair.
class StockPrograms : public Veth {
protected:
    void expect_both_pass(const std::string& server_device, const std::string& client_device,
                          const Programs& programs = all_programs) {
        left->shell("ip address add " + one + "/24 dev wire");
        right->shell("ip address add " + two + "/24 dev wire");
        for (const auto& [program, result] : programs) {
            SCOPED_TRACE(testing::PrintToString(program));
            Process server(left->command(launch(left_fabric, one, server_device, program)));
            ASSERT_TRUE(eventually([&] { return !left->shell("ss -Hltn").empty(); }))
                << server.output();

            Command call = launch(right_fabric, two, client_device, program);
            call.push_back(one);
            const Outcome client = run(right->command(call));
            EXPECT_EQ(client.status, 0) << client.output;
            EXPECT_THAT(client.output, testing::ContainsRegex(result));
            EXPECT_EQ(server.wait(), 0) << server.output();
        }
    }

    ScratchFabric left_fabric, right_fabric;

private:
    static Command launch(const ScratchFabric& fabric, const std::string& address,
                          const std::string& device, const Command& program) {
        Command arguments{"--address", address, "--link", "dpdk:" + device, "--exclusive", "--"};
        arguments.insert(arguments.end(), program.begin(), program.end());
        return fabric.command("run", arguments);
    }
};

TEST_F(StockPrograms, RunOverAfPacket) {
    expect_both_pass(wire, wire);
}

TEST_F(StockPrograms, RunOverAfXdp) {
    if (const std::string why = obstacle_to_xdp(); !why.empty()) GTEST_SKIP() << why;
    expect_both_pass(xdp_wire, xdp_wire + ",idle=sleep", {all_programs.back()});
}

TEST_F(StockPrograms, RunOverMemif) {
    const std::string device =
        "net_memif0,socket-abstract=no,socket=" + (left_fabric.scratch() / "memif").string();
    expect_both_pass(device + ",role=server", device + ",role=client");
}

}  // namespace
}  // namespace softhca::tests
