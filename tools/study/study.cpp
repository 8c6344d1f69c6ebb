#include "tools/study/study.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>

#include "tools/plot/output_file.hpp"
#include "tools/study/figures.hpp"

namespace softhca::study {

void run_study(const std::filesystem::path& file, const std::filesystem::path& output) {
    const Study study = read_study(file);
    const auto named = [&](const char* ending) {
        return plot::OutputFile(output, file.stem().native() + ending);
    };
    const std::array files{
        std::pair{named("-runs.csv"), &runs_as_csv}, std::pair{named("-flows.csv"), &flows_as_csv},
        std::pair{named("-time.csv"), &samples_as_csv}, std::pair{named(".svg"), &as_plot}};

    Results results{study.title, study.swept_keys};
    const bool shows_progress = isatty(STDERR_FILENO) != 0;
    for (const Scenario& run : study.runs) {
        const std::size_t number = results.runs.size() + 1;
        if (shows_progress) fmt::print(stderr, "run {} of {}\r", number, study.runs.size());
        results.runs.push_back(RunResult::of(number, run, simulate(run)));
    }
    if (shows_progress) fmt::print(stderr, "\033[K");

    fmt::print("{}\n{}", runs_as_table(results), notes_as_text(results));
    for (const auto& [target, format] : files) {
        target.write(format(results));
        fmt::print("Wrote {}\n", target.path().native());
    }
}

}  // namespace softhca::study
