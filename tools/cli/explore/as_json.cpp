#include <nlohmann/json.hpp>

#include "tools/cli/base/escape.hpp"
#include "tools/cli/explore/report.hpp"

namespace softhca::cli::explore {
namespace {

double seconds_in(transport::Duration time) {
    return static_cast<double>(std::chrono::round<std::chrono::milliseconds>(time).count()) / 1000;
}

Json json_of(const Exploration::Entry& entry) {
    return {{"fault", entry.point.fault},
            {"meaning", entry.point.meaning},
            {"process", entry.point.process.text()},
            {"outcome", name_of(entry.outcome)},
            {"finding", entry.finding ? Json(*entry.finding + 1) : Json()},
            {"seconds", seconds_in(entry.duration)}};
}

Json json_of(const Exploration& exploration, const Exploration::Finding& finding) {
    const Point& point = exploration.entries[finding.entry].point;
    return {{"kind", name_of(finding.symptom.kind)},
            {"process", finding.symptom.process},
            {"text", finding.symptom.text},
            {"fault", point.fault},
            {"fault_stack", point.stack},
            {"output", finding.output},
            {"reproduce", finding.reproduce}};
}

}  // namespace

std::string as_json(const Exploration& exploration) {
    const auto of_finding = [&](const auto& finding) { return json_of(exploration, finding); };
    const auto of_entry = [](const auto& entry) { return json_of(entry); };
    // A seed is text, since many readers would round a number of 64 bits.
    const Json json{{"program", exploration.program},
                    {"seed", std::to_string(exploration.seed)},
                    {"seconds", seconds_in(exploration.duration)},
                    {"complete", !exploration.stop},
                    {"total", exploration.entries.size()},
                    {"covered", exploration.covered()},
                    {"findings", array_of(exploration.findings, of_finding)},
                    {"suspects", array_of(exploration.unconfirmed(), of_finding)},
                    {"points", array_of(exploration.entries, of_entry)}};
    return json_text(json, 2) + '\n';
}

}  // namespace softhca::cli::explore
