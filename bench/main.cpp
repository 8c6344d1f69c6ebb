// What `softhca bench` becomes. It starts itself again for each worker, as `--worker SOCKET`.

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "bench/conductor/rounds.hpp"
#include "bench/report/files.hpp"
#include "bench/report/formats.hpp"
#include "bench/worker/worker.hpp"
#include "os/error.hpp"

namespace softhca::bench {
namespace {

constexpr int status_failed = 1;
constexpr int status_refused = 2;

int run_benchmark(const Options& options) {
    const OutputFile json(options.output, "softhca-bench.json");
    const OutputFile plot(options.output, "softhca-bench.svg");
    Plan plan(options);
    play_rounds(plan, options.rounds);

    const Report report = summarise(plan, options, Machine::this_one());
    fmt::print("{}", as_table(report));
    json.write(as_json(report));
    plot.write(as_svg(report));
    fmt::print("\nWrote {} and {}\n", json.path().native(), plot.path().native());
    os::check(std::fflush(stdout), "cannot write to standard output");
    return std::ranges::any_of(report.absences, &Absence::has_failed) ? status_failed : 0;
}

int carry_out(const std::vector<std::string>& words) {
    if (words.size() == 2 && words[0] == worker_option) work(os::Descriptor(std::stoi(words[1])));
    const Options options = parse_options(words);
    if (!options.wants_help) return run_benchmark(options);
    fmt::print("{}", usage);
    return 0;
}

}  // namespace
}  // namespace softhca::bench

int main(int count, char** arguments) try {
    return softhca::bench::carry_out({arguments + 1, arguments + count});
} catch (const std::exception& error) {
    std::fprintf(stderr, "softhca: %s\n", error.what());
    return softhca::bench::status_refused;
}
