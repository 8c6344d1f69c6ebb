// The man page and completion.

#include "tests/support/fabric_fixture.hpp"

namespace softhca::tests {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;

class Reference : public FabricTest {
protected:
    void SetUp() override {
        std::ofstream(fabric.scratch() / "a script")
            << run({SOFTHCA_COMMAND, "completion", "bash"}).output;
        fs::create_directory(fabric.scratch() / "a folder");
    }

    /// What bash offers at the end of `softhca LINE`, which it cuts at spaces and around = signs.
    std::vector<std::string> offers(const std::string& line) const {
        const char* press_tab = R"(
            set -u; cd "$0"; source './a script'
            COMP_LINE="softhca $1"
            read -ra COMP_WORDS <<< "${COMP_LINE//=/ = }"
            [[ $COMP_LINE == *' ' ]] && COMP_WORDS+=('')
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _softhca softhca "${COMP_WORDS[-1]#=}"
            for word in "${COMPREPLY[@]}"; do echo "$word"; done)";
        std::istringstream output(run({"bash", "-c", press_tab, fabric.scratch(), line}).output);
        std::vector<std::string> words;
        for (std::string word; std::getline(output, word);) words.push_back(word);
        return words;
    }
};

TEST_F(Reference, BashOffersVerbsAndTheirOptions) {
    EXPECT_THAT(offers("t"), ElementsAre("test", "top"));
    EXPECT_THAT(offers("ma"), ElementsAre("map"));
    EXPECT_THAT(offers("--v"), ElementsAre("--version"));
    EXPECT_THAT(offers("test --fa"), ElementsAre("--fault"));
    EXPECT_THAT(offers("run --fault drop=1% --fa"), ElementsAre("--fabric", "--fault"));
    EXPECT_THAT(offers("bench --s"), ElementsAre("--sizes", "--stages"));
    EXPECT_THAT(offers("fault --fabric x "), ElementsAre("add", "list", "clear"));
    EXPECT_THAT(offers("fault add l"), IsEmpty());
    EXPECT_THAT(offers("completion "), ElementsAre("bash", "zsh", "fish"));
}

TEST_F(Reference, BashOffersValuesAndPaths) {
    EXPECT_THAT(offers("run --link "), ElementsAre("shm", "udp", "dpdk:"));
    EXPECT_THAT(offers("bench --link "), ElementsAre("shm", "udp", "dpdk"));
    EXPECT_THAT(offers("up --mtu=2"), ElementsAre("256", "2048"));
    EXPECT_THAT(offers("run --seed "), IsEmpty());
    EXPECT_THAT(offers("run --capture a"), IsSupersetOf({"a script", "a folder"}));
    EXPECT_THAT(offers("study a"), Contains("a script"));
    EXPECT_THAT(offers("study --output a"), ElementsAre("a folder"));
    EXPECT_THAT(offers("down --fabric "), ElementsAre("new", "a folder"));
}

TEST_F(Reference, BashOffersProgramsAndThenLeavesTheirWordsAlone) {
    EXPECT_THAT(offers("run --mtu 512 printe"), Contains("printenv"));
    EXPECT_THAT(offers("test --strict --mtu=512 -- printe"), Contains("printenv"));
    EXPECT_THAT(offers("run cat --mt"), IsEmpty());
    EXPECT_THAT(offers("run cat --mtu a"), Contains("a script"));
}

TEST_F(Reference, EveryChoiceThatIsOfferedIsAccepted) {
    for (const std::string option : {"--mtu", "--link-layer", "--congestion", "--recovery"}) {
        const std::vector<std::string> choices = offers("env " + option + " ");
        EXPECT_GT(choices.size(), 1) << option;
        for (const std::string& choice : choices) {
            EXPECT_EQ(softhca("env", {option, choice}).status, 0) << option << ' ' << choice;
        }
    }
}

TEST_F(Reference, TheManPageAndTheHelpHaveEveryOptionOfEveryVerb) {
    std::string page = run({SOFTHCA_COMMAND, "man-page"}, {{"SOFTHCA_MTU", "wrong"}}).output;
    std::erase(page, '\\');
    EXPECT_THAT(page, AllOf(HasSubstr("SOFTHCA_LINK_LAYER"), HasSubstr("--require-traffic"),
                            Not(HasSubstr("self-test\n"))));
    for (const std::string& verb : offers("")) {
        const std::string help = run({SOFTHCA_COMMAND, verb, "--help"}).output;
        EXPECT_THAT(page, HasSubstr("softhca &" + verb));
        for (const std::string& option : offers(verb + " -")) {
            EXPECT_THAT(page, HasSubstr("fB&" + option + "fR"));
            EXPECT_THAT(help, HasSubstr(option));
        }
    }
}

TEST_F(Reference, EveryOptionOfATestHasItsVariable) {
    const std::string page = run({SOFTHCA_COMMAND, "man-page"}).output;
    for (std::string name : offers("test -")) {
        if (name == "--help") continue;
        for (char& letter : name) letter = letter == '-' ? '_' : static_cast<char>(toupper(letter));
        EXPECT_THAT(page, HasSubstr("SOFTHCA" + name.substr(1) + "\\fR; for "));
    }
}

TEST_F(Reference, AnUnknownShellIsRefused) {
    EXPECT_EQ(run({SOFTHCA_COMMAND, "completion", "csh"}).status, 2);
    EXPECT_THAT(run({SOFTHCA_COMMAND, "completion"}).output, HasSubstr("completion bash"));
}

}  // namespace
}  // namespace softhca::tests
