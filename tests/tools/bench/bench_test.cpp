#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <csignal>
#include <fstream>
#include <iterator>
#include <numeric>
#include <sstream>
#include <thread>

#include "os/error.hpp"
#include "tests/support/scratch_fabric.hpp"
#include "tools/bench/report/report.hpp"
#include "tools/bench/stages/breakdown.hpp"
#include "tools/bench/worker/backoff.hpp"
#include "tools/bench/worker/buffers.hpp"
#include "tools/common/statistics.hpp"

namespace softhca::bench {
namespace {

using namespace std::chrono_literals;
using common::median;
using common::percentile;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using tests::Command;

Options options_from(const Command& words) {
    return parse_options(words);
}

TEST(BenchOptions, ValuesAreReadAsPeopleTypeThem) {
    const Options options = options_from({"--sizes", "1M, 4k,64KiB,64,1.5 kB", "--sizes=4096B",
                                          "--link=UDP,shm", "--time", "0.25s", "--rounds", "7"});
    EXPECT_THAT(options.sizes, ElementsAre(64, 1536, 4096, 65536, 1048576));
    EXPECT_THAT(options.links, ElementsAre(Link::shm, Link::udp));
    EXPECT_EQ(options.time, 250ms);
    EXPECT_EQ(options.rounds, 7);
}

TEST(BenchOptions, TheExampleInTheHelpParses) {
    const std::string help = tests::run({SOFTHCA_COMMAND, "help", "bench"}).output;
    const std::string start = "Example: softhca bench ";
    ASSERT_THAT(help, HasSubstr(start));
    std::istringstream example(help.substr(help.find(start) + start.size()));
    const Command words(std::istream_iterator<std::string>(example), {});
    EXPECT_THAT(words, Not(IsEmpty()));
    EXPECT_NO_THROW(options_from(words));
}

TEST(BenchOptions, QuickChangesOnlyWhatIsNotGiven) {
    const Options options = options_from({"--time", "5ms", "--quick"});
    EXPECT_EQ(options.time, 5ms);
    EXPECT_EQ(options.rounds, 1);
}

TEST(BenchOptions, BadValuesAreRefusedByName) {
    const std::map<std::string, Command> bad_values{
        {"--sizes", {"0", "-1", "65M", "4q", "0.3k", "nan", "1e3", ""}},
        {"--rounds", {"0", "1.5", "many", "1001"}},
        {"--time", {"0", "50", "1us", "inf"}},
        {"--link", {"tcp", "dpdk:net_tap0"}},
        {"--output", {""}}};
    for (const auto& [option, values] : bad_values) {
        for (const std::string& value : values) {
            const Command words{option, value};
            EXPECT_THAT([&] { options_from(words); },
                        testing::ThrowsMessage<os::Error>(
                            HasSubstr(os::text(option, " cannot be '", value, "': "))));
        }
    }
    EXPECT_THROW(options_from({"--output", "--quick"}), os::Error);
    EXPECT_THROW(options_from({"--fast"}), os::Error);
}

TEST(BenchOptions, StagesRefuseWhatMeansNothingToThem) {
    EXPECT_EQ(options_from({"--stages"}).time, 180ms);
    EXPECT_TRUE(options_from({"--quick", "--stages"}).wants_stages);
    for (const char* word : {"--link=udp", "--rounds=3"}) {
        const Command words{word, "--stages"};
        EXPECT_THAT([&] { options_from(words); },
                    testing::ThrowsMessage<os::Error>(HasSubstr("does not go with --stages")));
    }
}

/// Two packets at 2 GHz, whose stages come to 900 ns.
stages::Profile profile_with_whole(double nanoseconds) {
    const stages::Timings timings{.size = 5000,
                                  .whole = nanoseconds,
                                  .posting = 50,
                                  .transport_unacknowledged = 100,
                                  .transport_acknowledged = 130,
                                  .checksums = 200,
                                  .checksums_and_copies = 450,
                                  .frames_in_place = 300,
                                  .frames_carried = 450,
                                  .ack_in_place = 20,
                                  .ack_carried = 80,
                                  .completion = 60};
    return {.gigahertz = 2, .breakdowns = {{timings, 2}}};
}

TEST(BenchStages, AreMeasuredApartFromTheWholeAndSoMayNotAddUp) {
    for (const auto& [whole, adds_up] :
         std::map<double, bool>{{780, false}, {790, true}, {1050, true}, {1060, false}}) {
        const stages::Profile profile = profile_with_whole(whole);
        EXPECT_THAT(profile.breakdowns[0].stages, ElementsAre(100, 200, 500, 400, 300, 180, 120));
        EXPECT_EQ(profile.breakdowns[0].adds_up(), adds_up) << whole;
        EXPECT_EQ(as_table(profile).find("DOES NOT ADD UP") == std::string::npos, adds_up);
    }
}

TEST(BenchStages, SharesAndGainsAreOfTheMeasuredWhole) {
    const stages::Profile profile = profile_with_whole(1000);
    EXPECT_THAT(as_table(profile), ContainsRegex("copy +250 +0.100 +25.0% +1.33x\n"));
    EXPECT_THAT(as_table(profile), ContainsRegex("whole +1000 +0.400 .* off by -10.0%\n"));
    EXPECT_THAT(as_svg(profile), HasSubstr(">25%<"));
    const auto result = nlohmann::json::parse(as_json(profile))["results"][0];
    EXPECT_EQ(result["stages"]["ICRC"]["cycles_per_packet"], 200);
    EXPECT_EQ(result["stages"]["ICRC"]["largest_gain"], 1.25);
    EXPECT_EQ(result["sum"]["cycles_per_message"], 1800);
    EXPECT_EQ(profile.breakdowns[0].largest_gain(-5), 1);
    EXPECT_EQ(profile.breakdowns[0].largest_gain(2000), std::nullopt);
}

TEST(BenchStatistics, PercentilesAreByRankAndMediansMeetInTheMiddle) {
    std::vector<double> values(200);
    std::iota(values.rbegin(), values.rend(), 1);
    EXPECT_EQ(percentile(values, 50), 100);
    EXPECT_EQ(percentile(values, 99), 198);
    EXPECT_EQ(percentile(std::span(values).first(1), 99), values[0]);
    EXPECT_EQ(median({9, 1, 2}), 2);
    EXPECT_EQ(median({9, 1, 2, 4}), 3);
}

TEST(BenchBuffers, OnlyThePeersBytesOfThisRunPass) {
    const Job job{Pattern::stream, Operation::write, 8192};
    Buffers leader({.index = 0, .largest_message = job.size});
    Buffers follower({.index = 1, .largest_message = job.size});
    const auto deliver = [&] {
        std::ranges::copy(leader.send_buffer(), follower.receive_buffer().begin());
    };
    leader.load(job);
    follower.load(job);
    EXPECT_THROW(follower.check(job, 1), os::Error);
    deliver();
    EXPECT_NO_THROW(follower.check(job, 1));
    follower.receive_buffer().back() ^= 2;
    EXPECT_THROW(follower.check(job, 1), os::Error);
    follower.load(job);
    deliver();
    EXPECT_THROW(follower.check(job, 1), os::Error);
}

TEST(BenchBackoff, YieldsAtOnceOnlyToAPeerOnTheSameCore) {
    std::thread([] {
        cpu_set_t one_core{};
        CPU_SET(sched_getcpu(), &one_core);
        ASSERT_EQ(sched_setaffinity(0, sizeof one_core, &one_core), 0);
        PairState pair_state{};
        Backoff leader(pair_state, 0, true);
        Backoff follower(pair_state, 1, true);
        EXPECT_FALSE(leader.note_empty_poll());
        EXPECT_TRUE(follower.note_empty_poll());
        ++pair_state.cores[0];
        EXPECT_FALSE(follower.note_empty_poll());
    }).join();
}

/// Three rounds of made-up samples, in which TCP is four times as slow as the rest.
class BenchReport : public testing::Test {
protected:
    BenchReport() {
        for (BackendPlan& backend : plan.backends) {
            const int slowness = backend.name == "tcp" ? 4 : 1;
            for (Series& series : backend.series) {
                for (const int factor : {50 * slowness, slowness, 2 * slowness}) {
                    series.rounds.push_back({.messages = 1000,
                                             .end = Clock::time_point(factor * 1ms),
                                             .median_round_trip = 1.0 * factor,
                                             .p99_round_trip = 3.0 * factor});
                }
                series.costs = {.messages = 1000, .allocations = 500};
            }
        }
        plan.backends[2].error = {plan.backends[2].name, false, "no \"ring\" at \xff"};
    }

    Report report() const { return summarise(plan, options, {"R&D <chip>", 2, "Linux 6", "arm"}); }

    Options options = options_from({"--link", "shm", "--sizes", "4k", "--rounds", "3"});
    Plan plan{options};
};

TEST_F(BenchReport, TableHasMediansAndGivesReasonsInPlaceOfFigures) {
    const std::string table = as_table(report());
    EXPECT_THAT(table,
                ContainsRegex("4 KiB +tcp +4.00 +12.0 +4.10 +0.125 +0.250 +0.500 +not counted"));
    EXPECT_THAT(table, ContainsRegex("shm +1.00 +3.00 +16.4 +0.500"));
    EXPECT_THAT(table, ContainsRegex("Fetch-and-add[^\n]* 2.00 µs +TCP round trip +8.00 µs +4.00"));
    EXPECT_THAT(table, HasSubstr("Skipped shm carrier: no \"ring\""));
    EXPECT_THAT(table, Not(ContainsRegex("shm carrier +[0-9]")));
}

TEST_F(BenchReport, JsonHasTheMachineTheMethodAndNullForWhatWasNotCounted) {
    plan.backends[0].error = {"tcp", true, "a worker died"};
    const auto json = nlohmann::json::parse(as_json(report()));
    EXPECT_EQ(json["version"], SOFTHCA_VERSION);
    EXPECT_EQ(json["machine"]["processor"], "R&D <chip>");
    EXPECT_EQ(json["method"]["rounds"], 3);
    ASSERT_EQ(json["results"].size(), 1);
    EXPECT_EQ(json["results"][0]["messages_per_second"], 500'000);
    EXPECT_TRUE(json["results"][0]["per_message"]["stream"].at("system_calls").is_null());
    EXPECT_EQ(json["skipped"][0]["contender"], "shm carrier");
    EXPECT_EQ(json["failed"][0]["reason"], "a worker died");
    EXPECT_THAT(json["cases"].dump(), Not(HasSubstr("TCP")));
}

TEST_F(BenchReport, PlotEscapesItsTextAndCopesWithOneSizeOrNone) {
    const std::string svg = as_svg(report());
    EXPECT_THAT(svg, HasSubstr("R&amp;D &lt;chip&gt;"));
    EXPECT_THAT(svg, HasSubstr(">4 KiB<"));
    EXPECT_THAT(svg, Not(ContainsRegex("nan|inf|carrier")));
    EXPECT_THAT(as_svg({}), testing::EndsWith("</svg>\n"));
}

/// Runs the command itself, with a folder for temporary files that it must leave empty.
class BenchCommand : public testing::Test {
protected:
    BenchCommand() { create_directory(temporary); }
    ~BenchCommand() override { EXPECT_TRUE(is_empty(temporary)); }

    Command bench(const std::string& time) const {
        return {SOFTHCA_COMMAND, "bench", "--link=shm", "--sizes=5000",
                "--rounds=1",    time,    "--output",   output};
    }

    /// Lists the processes that mention our temporary folder, and have `word` in their command
    /// line.
    std::vector<pid_t> processes_with(std::string_view word) const {
        const auto mentions = [](const std::filesystem::path& file, std::string_view text) {
            return os::text(std::ifstream(file).rdbuf()).find(text) != std::string::npos;
        };
        std::vector<pid_t> found;
        for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
            const pid_t pid =
                static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
            if (pid == 0 || !mentions(entry.path() / "cmdline", word)) continue;
            if (mentions(entry.path() / "environ", temporary.native()) ||
                mentions(entry.path() / "cmdline", temporary.native())) {
                found.push_back(pid);
            }
        }
        return found;
    }

    tests::ScratchFabric fabric;
    std::filesystem::path temporary = fabric.scratch() / "tmp";
    std::filesystem::path output = fabric.scratch() / "new/results";
    tests::Environment environment{
        {"TMPDIR", temporary}, {"SOFTHCA_LINK", "nonsense"}, {"SOFTHCA_MTU", "7"}};
};

TEST_F(BenchCommand, MeasuresEveryCaseAndWritesItsFiles) {
    const tests::Outcome outcome = tests::run(bench("--time=1ms"), environment, 100s);
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_THAT(outcome.output, HasSubstr("Wrote " + (output / "softhca-bench.json").string()));
    EXPECT_TRUE(exists(output / "softhca-bench.svg"));
    EXPECT_THAT(processes_with("softhca"), IsEmpty());

    const auto json = nlohmann::json::parse(std::ifstream(output / "softhca-bench.json"));
    ASSERT_EQ(json["results"].size(), 3) << outcome.output;
    EXPECT_EQ(json["cases"].size(), 9) << outcome.output;
    const auto& tcp_calls = json["results"][0]["per_message"]["ping_pong"]["system_calls"];
    EXPECT_TRUE(tcp_calls.is_null() || tcp_calls >= 1) << tcp_calls;
}

/// Measures the UDP link as root of a user namespace, whose loopback no other test uses.
class BenchBetweenHosts : public BenchCommand {
protected:
    void SetUp() override {
        if (tests::run(in_namespace("unshare -Urn ip link add type veth")).status != 0)
            GTEST_SKIP() << "this needs user namespaces and veth";
    }

    static Command in_namespace(const std::string& script) {
        return {"unshare", "-Urn", "sh", "-ec", "ip link set lo up; " + script, "sh"};
    }

    /// Runs the command after `prefix` in a shell, and returns its JSON.
    nlohmann::json measure(const std::string& prefix) {
        Command command = in_namespace(prefix + " \"$@\"");
        command.insert(command.end(), {SOFTHCA_COMMAND, "bench", "--link=udp", "--sizes=5000",
                                       "--rounds=1", "--time=1ms", "--output", output});
        outcome = tests::run(command, environment, 100s);
        EXPECT_EQ(outcome.status, 0) << outcome.output;
        EXPECT_THAT(processes_with("softhca"), IsEmpty());
        return nlohmann::json::parse(std::ifstream(output / "softhca-bench.json"));
    }

    static std::vector<std::string> contenders_in(const nlohmann::json& list) {
        std::vector<std::string> names;
        for (const auto& entry : list) names.push_back(entry["contender"]);
        return names;
    }

    tests::Outcome outcome;
};

TEST_F(BenchBetweenHosts, NeedsNoPrivileges) {
    const auto json = measure("setpriv --bounding-set=-sys_admin,-net_admin");
    EXPECT_THAT(contenders_in(json["results"]),
                ElementsAre("tcp", "udp exclusive", "udp keepers", "udp carrier", "tcp veth",
                            "udp veth", "udp veth carrier"))
        << outcome.output;
    for (const auto& result : json["results"])
        EXPECT_TRUE(result["per_message"]["stream"]["allocations"].is_number()) << result;
    EXPECT_EQ(json["cases"].size(), 4) << outcome.output;
    EXPECT_THAT(outcome.output, ContainsRegex("On udp veth .*reads of 64 KiB[^\n]* TCP "));
}

TEST_F(BenchBetweenHosts, IsSkippedWithTheReasonWhereNamespacesAreForbidden) {
    const auto json = measure("echo 0 >/proc/sys/user/max_net_namespaces;");
    EXPECT_THAT(contenders_in(json["results"]),
                ElementsAre("tcp", "udp exclusive", "udp keepers", "udp carrier"));
    EXPECT_THAT(contenders_in(json["skipped"]),
                ElementsAre("tcp veth", "udp veth", "udp veth carrier", "udp veth, 8 processes"));
    EXPECT_THAT(json["cases"], IsEmpty());
    EXPECT_THAT(outcome.output, HasSubstr("Skipped udp veth: cannot make a network namespace"));
}

TEST_F(BenchCommand, MeasuresEveryStageAtEverySize) {
    environment["MALLOC_PERTURB_"] = "254";  // nothing may count on fresh memory being zero
    const tests::Outcome outcome = tests::run({SOFTHCA_COMMAND, "bench", "--stages", "--time=1ms",
                                               "--sizes=1,4097,2M", "--output", output},
                                              environment, 100s);
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    EXPECT_TRUE(exists(output / "softhca-stages.svg"));
    const auto json = nlohmann::json::parse(std::ifstream(output / "softhca-stages.json"));
    std::vector<int> packets;
    for (const auto& result : json["results"]) {
        packets.push_back(result["packets"]);
        EXPECT_EQ(result["stages"].size(), 7);
        EXPECT_GT(result["whole"]["cycles_per_message"], 0);
    }
    EXPECT_THAT(packets, ElementsAre(1, 2, 512));
}

TEST_F(BenchCommand, UnwritableOutputIsRefusedBeforeAnythingRuns) {
    output = "/proc/results";
    const tests::Outcome outcome = tests::run(bench("--time=10s"), environment);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.output, testing::MatchesRegex("softhca: cannot write [^\n]*--output\n"));
}

TEST_F(BenchCommand, OutlivesADeadWorkerAndLeavesNothingWhenInterrupted) {
    std::signal(SIGINT, SIG_DFL);  // a shell's background jobs ignore it
    tests::Process command(bench("--time=10s"), environment);
    std::vector<pid_t> workers;
    ASSERT_TRUE(tests::eventually([&] { return !(workers = processes_with("--worker")).empty(); }));
    kill(workers[0], SIGKILL);
    // TCP's turn has ended early, and the next backend has a fabric.
    ASSERT_TRUE(tests::eventually([&] { return !processes_with("softhca-daemon").empty(); }, 15s));

    command.signal(SIGINT);
    EXPECT_EQ(command.wait(), 128 + SIGINT) << command.output();
    EXPECT_THAT(processes_with("softhca"), IsEmpty());
    EXPECT_FALSE(exists(output));
}

}  // namespace
}  // namespace softhca::bench
