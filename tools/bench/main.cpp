// What `softhca bench` becomes. It starts itself again for each worker, as `--worker SOCKET`.

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "os/error.hpp"
#include "tools/bench/report/formats.hpp"
#include "tools/bench/runner/rounds.hpp"
#include "tools/bench/stages/measure.hpp"
#include "tools/bench/worker/worker.hpp"
#include "tools/plot/output_file.hpp"

namespace softhca::bench {
namespace {

constexpr int status_failed = 1;
constexpr int status_refused = 2;

/// Made first, so that a folder which cannot be written is refused before anything runs.
class ResultFiles {
public:
    ResultFiles(const Options& options, const std::string& name)
        : json_(options.output, name + ".json"), plot_(options.output, name + ".svg") {}

    template <typename Results>
    void publish(const Results& results) const {
        fmt::print("{}", as_table(results));
        json_.write(as_json(results));
        plot_.write(as_svg(results));
        fmt::print("\nWrote {} and {}\n", json_.path().native(), plot_.path().native());
        os::check(std::fflush(stdout), "cannot write to standard output");
    }

private:
    report::OutputFile json_;
    report::OutputFile plot_;
};

int run_stages(const Options& options) {
    const ResultFiles files(options, "softhca-stages");
    files.publish(stages::measure(options));
    return 0;
}

int run_benchmark(const Options& options) {
    const ResultFiles files(options, "softhca-bench");
    Plan plan(options);
    play_rounds(plan, options.rounds);

    const Report report = summarise(plan, options, Machine::this_one());
    files.publish(report);
    return std::ranges::any_of(report.absences, &Absence::has_failed) ? status_failed : 0;
}

int carry_out(const std::vector<std::string>& words) {
    if (words.size() == 2 && words[0] == worker_option) work(os::Descriptor(std::stoi(words[1])));
    const Options options = parse_options(words);
    return options.wants_stages ? run_stages(options) : run_benchmark(options);
}

}  // namespace
}  // namespace softhca::bench

int main(int count, char** arguments) try {
    return softhca::bench::carry_out({arguments + 1, arguments + count});
} catch (const std::exception& error) {
    std::fprintf(stderr, "softhca: %s\n", error.what());
    return softhca::bench::status_refused;
}
