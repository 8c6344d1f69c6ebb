// What the command says about --chaos.
#include "fabric/config/freedoms.hpp"
#include "fabric/config/strict_checks.hpp"
#include "tests/tools/cli/test_subcommand.hpp"

namespace softhca::tests {
namespace {

using ChaosOption = TestSubcommand;

TEST_F(ChaosOption, AFailedTestSaysWhichFreedomsItUsedAndHowToNarrowThemDown) {
    const Command options{"--chaos=late-fetch,hca-atomics,unordered-placement", "--seed=5"};
    const Outcome failed = run(script("$1 && exit 3", options));
    EXPECT_EQ(failed.status, 3);
    EXPECT_THAT(failed.output,
                HasSubstr("with --seed 5, --chaos used late-fetch,unordered-placement\n"
                          "softhca: to narrow them down, run it again with each half:\n"
                          "  --seed 5 --chaos=late-fetch\n"
                          "  --seed 5 --chaos=unordered-placement\n"));

    const Outcome passed = run(script("$1", options));
    EXPECT_EQ(passed.status, 0);
    EXPECT_THAT(passed.output, Not(HasSubstr("--chaos")));
}

TEST_F(ChaosOption, SoDoesAProgramThatFailsOutsideATest) {
    const Outcome outcome = softhca(
        "run", {"--chaos=late-fetch", "--fault", "qp-error,qp-index=2,nth=40", RECONNECT_EXAMPLE});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output,
                AllOf(HasSubstr("the freedoms' seed is "), HasSubstr("--chaos used late-fetch\n"),
                      HasSubstr("--chaos=no-late-fetch")));
}

TEST_F(ChaosOption, NamesMayBeTypedInAnyCaseAndWithBlanks) {
    const Outcome outcome =
        run(script("$1 && false", {"--chaos= Late_Fetch , HCA-ATOMICS,", "--seed", "1"}));
    EXPECT_THAT(outcome.output, HasSubstr("--chaos used late-fetch\n"));
}

TEST_F(ChaosOption, AWrongListIsRefusedWithTheCause) {
    for (const auto& [option, cause] :
         {std::pair{"--chaos=no-stall", "there is no 'stall'; choose late-fetch, "},
          {"--chaos=poison,no-stalls", "either list the only ones that you want"},
          {"--chaos=,", "either list the only ones that you want"},
          {"--strict=no-poison", "there is no 'poison'; choose "}}) {
        const Outcome outcome = run(command({option, "true"}));
        EXPECT_EQ(outcome.status, 2) << option;
        EXPECT_THAT(outcome.output, HasSubstr(cause));
    }
}

TEST_F(ChaosOption, TheHelpListsEveryFreedomAndEveryCheck) {
    const std::string freedoms = run({SOFTHCA_COMMAND, "help", "chaos"}).output;
    for (const fabric::Switch& freedom : fabric::freedom_table)
        EXPECT_THAT(freedoms, HasSubstr(os::text("\n  ", freedom.name, ' ')));
    const std::string checks = run({SOFTHCA_COMMAND, "help", "strict"}).output;
    for (const fabric::Switch& check : fabric::strict_check_table)
        EXPECT_THAT(checks, HasSubstr(os::text("\n  ", check.name, ' ')));
}

}  // namespace
}  // namespace softhca::tests
