#include <net/if.h>

#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

class CompatTools : public FabricTest {
protected:
    /// Runs a tool under `softhca run` with `options`.
    Outcome shell(const std::string& script) const {
        Command words = options;
        words.insert(words.end(), {"--quiet", "--", "sh", "-c", script});
        return softhca("run", words);
    }

    Command options{"--address", "198.51.100.7", "--address", "2001:db8::7", "--name", "mlx5_9"};
    const std::string folder = fs::canonical(SOFTHCA_LIB_DIR) / "bin";
};

TEST_F(CompatTools, ComeFirstOnThePathAndOnce) {
    EXPECT_EQ(softhca("run", {SOFTHCA_COMMAND, "run", "printenv", "PATH"},
                      {{"PATH", "/usr/bin::/old/lib/softhca/bin:/bin:"}})
                  .output,
              folder + ":/usr/bin::/bin:\n");
    EXPECT_EQ(shell("env -u PATH '" SOFTHCA_COMMAND "' run printenv PATH").output,
              folder + ":/bin:/usr/bin\n");
    EXPECT_THAT(softhca("run", {"--", "rdma", "link"}).output, StartsWith("link softhca0/1 "));
}

TEST_F(CompatTools, RdmaListsLinksAndDevicesInTheirOrder) {
    const std::string second = "link mlx5_10/1 state ACTIVE physical_state LINK_UP netdev lo \n";
    EXPECT_EQ(shell("rdma link").output,
              "link mlx5_9/1 state ACTIVE physical_state LINK_UP netdev lo \n" + second);
    EXPECT_EQ(shell("rdma l sh mlx5_10/1; rdma link list mlx5_10").output, second + second);
    EXPECT_EQ(shell("rdma dev show mlx5_9").output,
              "0: mlx5_9: node_type ca fw " SOFTHCA_VERSION
              " node_guid 0200:0000:c633:6407 sys_image_guid 0200:0000:c633:6407 \n");
    EXPECT_THAT(shell("rdma -d dev show mlx5_10").output,
                AllOf(StartsWith("1: mlx5_10: "), HasSubstr(" \n    caps: <"), HasSubstr(", XRC")));
}

TEST_F(CompatTools, RdmaWritesJson) {
    EXPECT_EQ(shell("rdma link show mlx5_10/1 -j").output,
              os::text(R"([{"ifindex":1,"ifname":"mlx5_10","port":1,"state":"ACTIVE",)",
                       R"("physical_state":"LINK_UP","netdev":"lo","netdev_index":)",
                       if_nametoindex("lo"), "}]\n"));
    EXPECT_THAT(shell("rdma -jp dev").output,
                AllOf(StartsWith("[ {\n        \"ifindex\": 0,\n"), HasSubstr("\"\n    },{\n"),
                      EndsWith("\"\n    } ]\n")));
}

TEST_F(CompatTools, ShowGidsPutsEachInItsColumns) {
    EXPECT_THAT(
        shell("show_gids").output,
        AllOf(HasSubstr("\nmlx5_9\t1\t3\t0000:0000:0000:0000:0000:ffff:c633:6407\t198.51.100.7  "
                        "\tv2\tlo\n"),
              HasSubstr("\nmlx5_10\t1\t1\t2001:0db8:0000:0000:0000:0000:0000:0007\t\t\tv2\tlo\n"),
              EndsWith("\nn_gids_found=8\n")));
    EXPECT_THAT(shell("show_gids mlx5_10").output,
                AllOf(Not(HasSubstr("mlx5_9")), EndsWith("\nn_gids_found=4\n")));
}

TEST_F(CompatTools, FollowFaults) {
    options.insert(options.end(), {"--fault", "port-down,adapter=mlx5_10"});
    EXPECT_EQ(shell("rdma link show mlx5_10/1; ibdev2netdev; ibdev2netdev -v | tail -1").output,
              "link mlx5_10/1 state DOWN physical_state DISABLED netdev lo \n"
              "mlx5_9 port 1 ==> lo (Up)\n"
              "mlx5_10 port 1 ==> lo (Down)\n"
              "softhca.1 mlx5_10 (softhca - NA)  fw " SOFTHCA_VERSION
              " port 1 (DOWN  ) ==> lo (Down)\n");
    options.back() = "remove,adapter=mlx5_9";
    EXPECT_EQ(shell("rdma dev | cut -d' ' -f1,2").output, "1: mlx5_10:\n");
}

TEST_F(CompatTools, ShowLidsAndNoInterfaceOnInfiniBand) {
    options = {"--address", "198.51.100.7", "--link-layer", "infiniband"};
    EXPECT_THAT(shell("rdma -d link").output,
                testing::MatchesRegex("link softhca0/1 subnet_prefix fe80:0000:0000:0000 "
                                      "lid [1-9] sm_lid [1-9] lmc 0 state ACTIVE "
                                      "physical_state LINK_UP \n    caps: <.*CM.*>\n"));
    EXPECT_THAT(shell("show_gids; ibdev2netdev").output, EndsWith("\t\t\tv1\t\nn_gids_found=1\n"));
}

TEST_F(CompatTools, RefuseWhatTheyCannotDo) {
    for (const auto& [script, cause] :
         Environment{{"rdma link add rxe0 type rxe netdev lo", "cannot add"},
                     {"rdma resource show qp", "not 'resource'"},
                     {"rdma link show rxe0/1", "no device 'rxe0', only mlx5_9 mlx5_10"},
                     {"rdma link show mlx5_9/2", "the only port is 1"},
                     {"rdma dev show mlx5_9 more", "unknown parameter 'more'"},
                     {"rdma -b commands", "lacks that option"},
                     {"show_gids rxe0", "no device 'rxe0'"},
                     {"ibdev2netdev -x", "unknown argument '-x'"}}) {
        const Outcome outcome = shell(script);
        EXPECT_EQ(outcome.status, 1) << script;
        EXPECT_THAT(outcome.output, HasSubstr(cause));
    }
}

TEST_F(CompatTools, GiveWayToTheMachinesOwnOutsideSofthca) {
    const fs::path own = fabric.scratch() / "rdma";
    std::ofstream(own) << "#!/bin/sh\necho the kernel answers \"$@\"\n";
    fs::permissions(own, fs::perms::owner_all);
    const Environment outside{{"PATH", folder + ':' + fabric.scratch().string()},
                              {"LD_PRELOAD", ""}};

    EXPECT_EQ(run({folder + "/rdma", "link"}, outside).output, "the kernel answers link\n");
    const Outcome missing = run({folder + "/show_gids"}, outside);
    EXPECT_EQ(missing.status, 127);
    EXPECT_THAT(missing.output, HasSubstr("needs 'softhca run'"));
}

}  // namespace
}  // namespace softhca::tests
