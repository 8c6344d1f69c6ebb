#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

/// Plays the runner of GitHub Actions for scripts/github-action.
class Action : public FabricTest {
protected:
    Action() {
        // A tarball that only points to this build is quick to pack.
        fs::create_directory(temp / "softhca");
        fs::create_directory_symlink(fs::path(SOFTHCA_COMMAND).parent_path(), temp / "softhca/bin");
        run({"tar", "-czf", temp / "a tarball", "-C", temp, "softhca"});
    }

    Outcome use(Environment inputs) const {
        inputs.insert({{"INPUT_TARBALL", temp / "a tarball"},
                       {"RUNNER_TEMP", temp},
                       {"GITHUB_PATH", temp / "path"},
                       {"GITHUB_ENV", temp / "env"},
                       {"GITHUB_OUTPUT", temp / "output"},
                       {"CMAKE_PREFIX_PATH", "/earlier"}});
        return run({SOFTHCA_TESTS_DIR "/../scripts/github-action"}, inputs);
    }

    Environment variables_in(const char* file) const {
        Environment variables;
        std::ifstream lines(temp / file);
        for (std::string head; std::getline(lines, head);) {
            const std::size_t mark = head.find("<<");
            std::string& value = variables[head.substr(0, mark)];
            for (std::string line; std::getline(lines, line) && line != head.substr(mark + 2);) {
                value += value.empty() ? line : '\n' + line;
            }
        }
        return variables;
    }

    Outcome later_step(const std::string& script) const {
        Environment variables = variables_in("env");
        std::string& path = variables.emplace("PATH", "/usr/bin:/bin").first->second;
        std::ifstream folders(temp / "path");
        for (std::string folder; std::getline(folders, folder);) path.insert(0, folder + ':');
        return run({"sh", "-c", script}, variables);
    }

    const fs::path temp = fabric.scratch();
};

TEST_F(Action, PreloadsNothingUnlessAsked) {
    ASSERT_EQ(use({}).status, 0);
    const std::string prefix = variables_in("output").at("prefix");
    EXPECT_EQ(variables_in("env"), (Environment{{"CMAKE_PREFIX_PATH", prefix + ":/earlier"}}));
    EXPECT_EQ(later_step("command -v softhca").output, prefix + "/bin/softhca\n");
}

TEST_F(Action, PutsLaterStepsOnAFabricAndKeepsTextAsText) {
    const std::string capture = temp / "$(exit 1); it's `a` *";
    ASSERT_EQ(use({{"INPUT_FABRIC", fabric.folder()},
                   {"INPUT_OPTIONS", "--name mlx5_0\n--capture \"" + capture + '"'},
                   {"ASAN_OPTIONS", "verbosity=0\nhelp=0"}})
                  .status,
              0);
    const Environment variables = variables_in("env");
    EXPECT_EQ(variables.at("SOFTHCA_FABRIC"), fabric.folder());
    EXPECT_EQ(variables.at("SOFTHCA_CAPTURE"), capture);
    EXPECT_THAT(variables.at("ASAN_OPTIONS"), StartsWith("verbosity=0\nhelp=0"));
    EXPECT_FALSE(variables.contains("PATH"));
    EXPECT_THAT(later_step("rdma link").output, StartsWith("link mlx5_0/1 state ACTIVE"));
}

TEST_F(Action, FailsOnWrongInputAndLeavesTheJobAlone) {
    for (const auto& [cause, inputs] : std::map<std::string, Environment>{
             {"needs 'fabric'", {{"INPUT_OPTIONS", "--strict"}}},
             {"is not a file", {{"INPUT_TARBALL", temp / "missing"}}},
             {"1500", {{"INPUT_FABRIC", fabric.folder()}, {"INPUT_OPTIONS", "--mtu 1500"}}},
             {"cannot use", {{"INPUT_FABRIC", fabric.folder()}, {"INPUT_OPTIONS", "--help"}}}}) {
        const Outcome outcome = use(inputs);
        EXPECT_NE(outcome.status, 0);
        EXPECT_THAT(outcome.output, HasSubstr(cause));
    }
    EXPECT_EQ(contents_of(temp / "env") + contents_of(temp / "path"), "");
}

}  // namespace
}  // namespace softhca::tests
