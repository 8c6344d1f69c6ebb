#include <csignal>
#include <fstream>

#include "tests/daemon/management/subnet_fixture.hpp"

namespace softhca::tests {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

class OpenSm : public SubnetTools {
protected:
    /// With its log as its output.
    Process start(int adapter, const std::string& options = "") const {
        const std::filesystem::path folder = fabric.scratch() / os::text("opensm", adapter);
        create_directory(folder);
        std::ofstream(folder / "options") << "sminfo_polling_timeout 300\npolling_retry_number 3\n"
                                             "transaction_timeout 2000\nforce_log_flush TRUE\n";
        Environment variables = tools;
        variables["OSM_CACHE_DIR"] = variables["OSM_TMP_DIR"] = folder;
        return Process(on(adapter, os::text("opensm -F ", folder / "options", " -f stdout ",
                                            "--dump_files_dir ", folder, ' ', options)),
                       variables);
    }

    bool stands_by(std::size_t port) const {
        return eventually([&] { return ask("sminfo " + lid(port)).ends_with("STANDBY\n"); });
    }
};

TEST_F(OpenSm, BringsUpASubnetAndASecondOneTakesOver) {
    constexpr int adapters = 64;
    for (int first = 1; first < adapters; first += 16) {
        ASSERT_EQ(bring_up(first, first + 15, "external").status, 0);
    }
    EXPECT_EQ(node(adapters).state, fabric::LinkState::init);

    Process master = start(4, "--priority 5");
    ASSERT_TRUE(master.wait_for_output("SUBNET UP")) << master.output();
    const std::string links = ask("ibnetdiscover -p");
    const std::string routes = ask("ibroute " + lid(0));
    for (std::size_t port = 1; port <= adapters; ++port) {
        EXPECT_EQ(node(port).state, fabric::LinkState::active);
        const std::string digits = guid(port).substr(2);
        EXPECT_THAT(links, ContainsRegex(os::text("CA +", lid(port), " +1 0x0", digits,
                                                  " 4x EDR - SW +", lid(0), " +", port, ' ')));
        EXPECT_THAT(routes,
                    ContainsRegex(os::text("0x0*", std::hex, node(port).lid, std::dec, " 0*", port,
                                           " : .Channel Adapter portguid 0x0", digits)));
    }
    EXPECT_THAT(ask("saquery -O " + lid(40)), HasSubstr(address(40)));
    EXPECT_THAT(between(10, 50, "ibv_rc_pingpong -e -n 10"), HasSubstr("10 iters"));
    EXPECT_EQ(master.output().find("ERR"), std::string::npos) << master.output();

    expect_a_disabled_port_to_fail_and_return();

    const std::filesystem::path partitions = fabric.scratch() / "partitions";
    std::ofstream(partitions) << "Default=0x7fff : ALL=full ;\n"
                              << "red=0x10 : " << guid(30) << "=full, " << guid(31) << " ;\n"
                              << "blue=0x20 : " << guid(32) << "=full ;\n";
    Process standby = start(5, os::text("--priority 1 --Pconfig ", partitions));
    ASSERT_TRUE(stands_by(5)) << standby.output();
    master.signal(SIGKILL);
    ASSERT_TRUE(standby.wait_for_output("SUBNET UP")) << standby.output();
    EXPECT_THAT(ask("sminfo"), ContainsRegex(guid(5) + ".*MASTER"));
    EXPECT_EQ(ask("ibnetdiscover -p"), links);

    EXPECT_EQ(node(31).pkeys[1], 0x0010);
    const std::string writer = "ib_write_bw -F -n 10 --pkey_index 1";
    EXPECT_THAT(between(30, 31, writer), HasSubstr(" 65536 "));
    EXPECT_THAT(between(30, 32, writer + " -u 8"), HasSubstr("Failed status 12"));
}

TEST_F(OpenSm, StandsByUnderTheBuiltInManager) {
    ASSERT_EQ(bring_up(1, 2).status, 0);
    const Process opensm = start(2, "--priority 15");
    EXPECT_TRUE(stands_by(2)) << opensm.output();
    EXPECT_THAT(ask("sminfo"), ContainsRegex(guid(0) + ".*MASTER"));
}

}  // namespace
}  // namespace softhca::tests
