#include <fmt/format.h>

#include "tools/cli/base/escape.hpp"
#include "tools/cli/explore/report.hpp"

namespace softhca::cli::explore {
namespace {

/// A finding fails only the point that has shown it first, so that each cause is one failure.
std::string result_of(const Exploration& exploration, const Exploration::Entry& entry) {
    if (!entry.is_covered())
        return fmt::format(R"(<skipped message="{}"/>)", name_of(entry.outcome));
    if (!entry.finding) return fmt::format("<system-out>{}</system-out>", name_of(entry.outcome));
    const Exploration::Finding& finding = exploration.findings[*entry.finding];
    const Exploration::Entry& first = exploration.entries[finding.entry];
    if (&first != &entry) {
        return fmt::format(R"(<skipped message="the same finding as {}"/>)",
                           xml_escaped(first.point.fault));
    }
    return fmt::format(R"(<failure type="{}" message="{}">{}</failure><system-out>{}</system-out>)",
                       name_of(finding.symptom.kind), xml_escaped(headline_of(finding.symptom)),
                       xml_escaped(details_of(exploration, finding)), xml_escaped(finding.output));
}

}  // namespace

std::string as_junit(const Exploration& exploration) {
    using Seconds = std::chrono::duration<double>;
    std::string cases;
    for (const Exploration::Entry& entry : exploration.entries) {
        cases += fmt::format(
            "    <testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\">{}</testcase>\n",
            xml_escaped(entry.point.process.text()), xml_escaped(entry.point.fault),
            Seconds(entry.duration).count(), result_of(exploration, entry));
    }
    const std::size_t total = exploration.entries.size();
    const std::size_t failures = exploration.findings.size();
    const std::size_t skipped =
        total - exploration.covered() + exploration.count(Outcome::finding) - failures;
    return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="softhca explore {}" tests="{}" failures="{}" errors="0" skipped="{}" time="{:.3f}">
{}  </testsuite>
</testsuites>
)",
                       xml_escaped(command_line_of(exploration.program)), total, failures, skipped,
                       Seconds(exploration.duration).count(), cases);
}

}  // namespace softhca::cli::explore
