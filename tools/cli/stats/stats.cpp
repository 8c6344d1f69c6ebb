#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "fabric/telemetry/counter_names.hpp"
#include "fabric/telemetry/stats_snapshot.hpp"
#include "fabric/telemetry/sysfs_text.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/base/snapshot.hpp"
#include "tools/cli/base/subcommands.hpp"
#include "tools/cli/base/wait_inquiry.hpp"
#include "tools/cli/stats/prometheus.hpp"

namespace softhca::cli {
namespace {

using fabric::StatsSnapshot;

/// What each process waits for.
class Waits {
public:
    Waits(const fabric::Settings& settings, const StatsSnapshot& stats) {
        using namespace std::chrono_literals;
        for (auto& [member, answer] : inquire_about_waits(settings, stats, 100ms, 1s)) {
            // The counters show that better.
            std::erase_if(answer.waits,
                          [](const auto& wait) { return wait.kind == fabric::Wait::Kind::busy; });
            by_member_[member] = std::move(answer.waits);
        }
    }

    std::span<const fabric::Wait> of(const StatsSnapshot::Process& process) const {
        const auto found = by_member_.find(process.member);
        return found != by_member_.end() ? found->second : std::span<const fabric::Wait>();
    }

private:
    std::map<fabric::MemberId, std::vector<fabric::Wait>> by_member_;
};

// JSON

Json counters_json(const fabric::Counters& counters) {
    Json all;
    fabric::for_each_named_counter([&](std::string_view, const fabric::NamedCounter& counter) {
        all[std::string(counter.name)] = counter.value_in(counters);
    });
    return all;
}

Json qp_json(const fabric::QpRecord& qp) {
    Json peer;
    if (qp.peer_qpn != 0) peer = {{"address", os::text(qp.peer_address)}, {"qpn", qp.peer_qpn}};
    return {{"qpn", qp.qpn},
            {"index", qp.index},
            {"type", qp_type_name(qp.type)},
            {"state", qp_state_name(qp.state)},
            {"peer", peer},
            {"counters", counters_json(qp.counters)}};
}

Json wait_json(const fabric::Wait& wait) {
    return {{"kind", name_of(wait.kind)}, {"text", wait.text}};
}

Json process_with_qps_json(const StatsSnapshot::Process& process, const Waits& waits) {
    Json all{{"member", process.member}, {"pid", process.pid}, {"name", process.name}};
    for (const ResourceKind& kind : resource_kinds)
        all[std::string(kind.name)] = process.usage.*kind.amount;
    all["counters"] = counters_json(process.counters);
    all["qps"] = array_of(process.qps, qp_json);
    all["waits"] = array_of(waits.of(process), wait_json);
    return all;
}

Json adapter_json(const StatsSnapshot::Adapter& adapter, const Waits& waits) {
    const auto process_json = [&](const auto& one) { return process_with_qps_json(one, waits); };
    return {{"guid", fabric::guid_text(adapter.guid)},
            {"address", os::text(adapter.address)},
            {"names", adapter.names},
            {"counters", counters_json(adapter.counters)},
            {"processes", array_of(adapter.processes, process_json)}};
}

std::string stats_json(const StatsSnapshot& stats, const fabric::Settings& settings) {
    const Waits waits(settings, stats);
    const auto to_json = [&](const auto& adapter) { return adapter_json(adapter, waits); };
    const Json all{{"fabric", settings.folder.native()},
                   {"adapters", array_of(stats.adapters, to_json)}};
    return json_text(all, 2) + '\n';
}

// The table

/// Prints each counter with the format `each`, except those that are 0 or derived from another.
std::string counters_text(const fabric::Counters& counters,
                          fmt::format_string<const std::string_view&, const std::uint64_t&> each) {
    std::string text;
    fabric::for_each_named_counter([&](std::string_view, const fabric::NamedCounter& counter) {
        const std::uint64_t value = counter.value_in(counters);
        if (value != 0 && !counter.is_derived) text += fmt::format(each, counter.name, value);
    });
    return text;
}

std::string table_of(const StatsSnapshot::Process& process, const Waits& waits) {
    std::string text = fmt::format("  process {} {}\n", process.pid, json_text(process.name));
    text += "  ";
    for (const ResourceKind& kind : resource_kinds)
        text += fmt::format("  {} {}", kind.name, process.usage.*kind.amount);
    text += '\n';
    for (const fabric::QpRecord& qp : process.qps) {
        text += fmt::format("    QP {:#x}  {} {}", qp.qpn, qp_type_name(qp.type),
                            qp_state_name(qp.state));
        if (qp.peer_qpn != 0) {
            text += fmt::format("  to {:#x} at {}", qp.peer_qpn, os::text(qp.peer_address));
        }
        text += counters_text(qp.counters, "  {} {}") + '\n';
    }
    for (const fabric::Wait& wait : waits.of(process))
        text += fmt::format("    waiting: {}\n", printable(wait.text));
    return text;
}

std::string stats_table(const StatsSnapshot& stats, const fabric::Settings& settings) {
    if (stats.adapters.empty()) {
        return fmt::format("No program has opened a device on the fabric {}.\n",
                           printable(settings.folder.native()));
    }
    const Waits waits(settings, stats);
    std::string text;
    for (const StatsSnapshot::Adapter& adapter : stats.adapters) {
        if (!text.empty()) text += '\n';
        for (const std::string& name : adapter.names) {
            text += (fabric::is_plain_name(name) ? name : json_text(name)) + "  ";
        }
        text += fmt::format("address {}  GUID {}\n", os::text(adapter.address),
                            fabric::guid_text(adapter.guid));
        text += counters_text(adapter.counters, "  {:<24}{:>16}\n");
        for (const StatsSnapshot::Process& process : adapter.processes)
            text += table_of(process, waits);
    }
    return text;
}

}  // namespace

int print_stats(const Invocation& invocation, const fabric::Settings& settings) {
    const StatsSnapshot stats = StatsSnapshot::take(settings);
    const Format format = invocation.format;
    fmt::print("{}", format == Format::json         ? stats_json(stats, settings)
                     : format == Format::prometheus ? prometheus_text(stats, settings)
                                                    : stats_table(stats, settings));
    return 0;
}

}  // namespace softhca::cli
