#include <fmt/format.h>

#include <sstream>

#include "os/text.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/explore/report.hpp"

namespace softhca::cli::explore {
namespace {

using os::counted;

std::string other_points_of(const Exploration& exploration, const Exploration::Finding& finding) {
    constexpr std::size_t most_shown = 3;
    const auto index = exploration.entries[finding.entry].finding;
    std::vector<std::string_view> others;
    for (const Exploration::Entry& entry : exploration.entries) {
        if (index && entry.finding == index && &entry != &exploration.entries[finding.entry])
            others.push_back(entry.point.fault);
    }
    if (others.empty()) return "";
    std::string text = fmt::format("  also under {}{}:\n", counted(others.size(), "other fault"),
                                   others.size() > most_shown ? ", such as" : "");
    others.resize(std::min(others.size(), most_shown));
    for (const std::string_view fault : others) text += indented(fault);
    return text;
}

/// The output up to the line with which a finding begins, as the rest would repeat that.
std::string_view before_verdict(std::string_view output) {
    const std::size_t found =
        std::min(output.find("softhca: the test fails: "), output.find(": strict: "));
    return found == std::string_view::npos ? output
                                           : output.substr(0, output.rfind('\n', found) + 1);
}

std::string outcomes_of(const Exploration& exploration) {
    const std::vector<std::pair<Outcome, std::string_view>> meanings{
        {Outcome::passed, "the test passed"},
        {Outcome::failed_in_order, "it failed in order"},
        {Outcome::left_waiting, "a process failed in order, and the test went on waiting"},
        {Outcome::finding, "a finding"},
        {Outcome::unconfirmed, "a finding that no second run has confirmed"},
        {Outcome::never_hit, "not covered, as the fault never hit"},
        {Outcome::untried, exploration.stop && exploration.stop->signal != 0
                               ? "not covered, as a signal ended the exploration"
                               : "not covered, as the --budget was used up"},
    };
    std::string text;
    for (const auto& [outcome, meaning] : meanings) {
        if (const std::size_t count = exploration.count(outcome))
            text += fmt::format("{:6}  {}\n", count, meaning);
    }
    return text;
}

}  // namespace

std::string_view last_lines(std::string_view text, std::size_t count) {
    std::size_t start = text.size();
    for (; count > 0 && start > 0; --count) start = start < 2 ? 0 : text.rfind('\n', start - 2) + 1;
    return text.substr(start);
}

std::string indented(std::string_view lines, std::size_t spaces) {
    std::istringstream stream{std::string(lines)};
    std::string text;
    for (std::string line; std::getline(stream, line);) {
        std::ranges::replace(line, '\t', ' ');
        text += std::string(spaces, ' ') + printable(line) + '\n';
    }
    return text;
}

std::string headline_of(const Symptom& symptom) {
    std::string first_line = printable(symptom.text.substr(0, symptom.text.find('\n')));
    if (symptom.process.empty()) return first_line;
    const bool is_strict = symptom.kind == Symptom::Kind::strict;
    return fmt::format("{} {}: {}",
                       is_strict ? "strict finding in" : os::text(name_of(symptom.kind), " of"),
                       symptom.process, first_line);
}

std::string details_of(const Exploration& exploration, const Exploration::Finding& finding) {
    const Point& point = exploration.entries[finding.entry].point;
    const std::string& lines = finding.symptom.text;
    std::string text = indented(lines.substr(lines.find('\n') + 1), 0);
    text += fmt::format("  the fault: {} in {}{}\n{}", point.meaning, point.process.text(),
                        point.stack.empty() ? "" : ", at:", indented(point.stack, 0));
    text += other_points_of(exploration, finding);
    if (const std::string_view own = before_verdict(finding.output); !own.empty())
        text += "  the output ends:\n" + indented(last_lines(own, 8));
    return text + "reproduce: " + finding.reproduce + '\n';
}

std::string progress_of(const Exploration& exploration) {
    const std::size_t suspects = exploration.distinct_suspects().size();
    return fmt::format("{} of {} covered, {}{}", exploration.covered(),
                       counted(exploration.entries.size(), "point"),
                       counted(exploration.findings.size(), "finding"),
                       suspects == 0 ? "" : fmt::format(" and {} to confirm", suspects));
}

std::string list_points(const Exploration& exploration) {
    std::string text;
    for (const auto& [point, outcome, duration, finding] : exploration.entries)
        text += fmt::format("{}\n  {}\n{}", point.fault, point.meaning, indented(point.stack, 0));
    return text;
}

std::string as_text(const Exploration& exploration) {
    std::string text;
    for (std::size_t number = 0; const Exploration::Finding& finding : exploration.findings) {
        text += fmt::format("finding {}: {}\n{}\n", ++number, headline_of(finding.symptom),
                            details_of(exploration, finding));
    }
    for (const Exploration::Finding& suspect : exploration.unconfirmed()) {
        text += fmt::format("not confirmed: {}\n{}\n", headline_of(suspect.symptom),
                            details_of(exploration, suspect));
    }
    return fmt::format("{}{}, in {:.1f} s\n{}", text, progress_of(exploration),
                       std::chrono::duration<double>(exploration.duration).count(),
                       outcomes_of(exploration));
}

}  // namespace softhca::cli::explore
