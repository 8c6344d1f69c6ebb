// The program that `softhca bench` runs. It starts itself again for each worker, as `--worker
// SOCKET`.

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "os/error.hpp"
#include "tools/bench/report/report.hpp"
#include "tools/bench/runner/rounds.hpp"
#include "tools/bench/stages/breakdown.hpp"
#include "tools/bench/worker/worker.hpp"
#include "tools/plot/output_file.hpp"

namespace softhca::bench {
namespace {

constexpr int status_failed = 1;
constexpr int status_refused = 2;

/// Prints what `measure` returns as a table, and writes it to the files NAME.json and NAME.svg.
auto measure_and_publish(const Options& options, const std::string& name, auto measure) {
    // These come first, so that a folder which cannot be written is refused before anything runs.
    const plot::OutputFile json(options.output, name + ".json");
    const plot::OutputFile svg(options.output, name + ".svg");
    auto results = measure(options);
    fmt::print("{}", as_table(results));
    json.write(as_json(results));
    svg.write(as_svg(results));
    fmt::print("\nWrote {} and {}\n", json.path().native(), svg.path().native());
    os::check(std::fflush(stdout), "cannot write to standard output");
    return results;
}

Report measure_links(const Options& options) {
    Plan plan(options);
    run_rounds(plan, options.rounds);
    return summarise(plan, options, Machine::this_one());
}

int run(const std::vector<std::string>& words) {
    if (words.size() == 2 && words[0] == worker_option)
        run_worker(os::Descriptor(std::stoi(words[1])));
    const Options options = parse_options(words);
    if (options.wants_stages) {
        measure_and_publish(options, "softhca-stages", stages::measure);
        return 0;
    }
    const Report report = measure_and_publish(options, "softhca-bench", measure_links);
    return std::ranges::any_of(report.errors, &BackendError::has_failed) ? status_failed : 0;
}

}  // namespace
}  // namespace softhca::bench

int main(int count, char** arguments) try {
    return softhca::bench::run({arguments + 1, arguments + count});
} catch (const std::exception& error) {
    std::fprintf(stderr, "softhca: %s\n", error.what());
    return softhca::bench::status_refused;
}
