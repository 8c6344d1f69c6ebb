#include "tools/cli/stats/stats.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cstdio>

#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/telemetry/counter_names.hpp"
#include "fabric/telemetry/stats_snapshot.hpp"
#include "fabric/telemetry/sysfs_text.hpp"
#include "os/error.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/base/snapshot.hpp"
#include "tools/cli/stats/prometheus.hpp"

namespace softhca::cli {
namespace {

using device::Census;

// JSON

Json json_of(const device::Counters& counters) {
    Json all;
    device::for_each_named_counter([&](std::string_view, const device::NamedCounter& counter) {
        all[std::string(counter.name)] = counter.value_in(counters);
    });
    return all;
}

Json json_of(const device::QpRecord& qp) {
    Json peer;
    if (qp.peer_qpn != 0) peer = {{"address", os::text(qp.peer_address)}, {"qpn", qp.peer_qpn}};
    return {{"qpn", qp.qpn},
            {"index", qp.index},
            {"type", qp_type_name(qp.type)},
            {"state", qp_state_name(qp.state)},
            {"peer", peer},
            {"counters", json_of(qp.counters)}};
}

Json json_of(const Census::Process& process) {
    Json qps = Json::array();
    for (const device::QpRecord& qp : process.qps) qps.push_back(json_of(qp));
    Json all{{"member", process.member}, {"pid", process.pid}, {"name", process.name}};
    for (const HeldKind& kind : held_kinds)
        all[std::string(kind.name)] = process.holdings.*kind.amount;
    all["counters"] = json_of(process.counters);
    all["qps"] = std::move(qps);
    return all;
}

Json json_of(const Census::Adapter& adapter) {
    Json processes = Json::array();
    for (const Census::Process& process : adapter.processes) processes.push_back(json_of(process));
    return {{"guid", device::guid_text(adapter.guid)},
            {"address", os::text(adapter.address)},
            {"names", adapter.names},
            {"counters", json_of(adapter.counters)},
            {"processes", std::move(processes)}};
}

std::string stats_json(const Census& census, const device::Settings& settings) {
    Json adapters = Json::array();
    for (const Census::Adapter& adapter : census.adapters) adapters.push_back(json_of(adapter));
    const Json all{{"fabric", settings.folder.native()}, {"adapters", std::move(adapters)}};
    return json_text(all, 2) + '\n';
}

// The table

/// Those that are worth showing, each in this format.
std::string counters_text(const device::Counters& counters,
                          fmt::format_string<const std::string_view&, const std::uint64_t&> each) {
    std::string text;
    device::for_each_named_counter([&](std::string_view, const device::NamedCounter& counter) {
        const std::uint64_t value = counter.value_in(counters);
        if (value != 0 && !counter.is_derived) text += fmt::format(each, counter.name, value);
    });
    return text;
}

std::string table_of(const Census::Process& process) {
    std::string text = fmt::format("  process {} {}\n", process.pid, json_text(process.name));
    text += "  ";
    for (const HeldKind& kind : held_kinds)
        text += fmt::format("  {} {}", kind.name, process.holdings.*kind.amount);
    text += '\n';
    for (const device::QpRecord& qp : process.qps) {
        text += fmt::format("    QP {:#x}  {} {}", qp.qpn, qp_type_name(qp.type),
                            qp_state_name(qp.state));
        if (qp.peer_qpn != 0) {
            text += fmt::format("  to {:#x} at {}", qp.peer_qpn, os::text(qp.peer_address));
        }
        text += counters_text(qp.counters, "  {} {}") + '\n';
    }
    return text;
}

std::string stats_table(const Census& census, const device::Settings& settings) {
    if (census.adapters.empty()) {
        return fmt::format("No program has opened a device on the fabric {}.\n",
                           printable(settings.folder.native()));
    }
    std::string text;
    for (const Census::Adapter& adapter : census.adapters) {
        if (!text.empty()) text += '\n';
        for (const std::string& name : adapter.names) {
            text += (device::is_plain_name(name) ? name : json_text(name)) + "  ";
        }
        text += fmt::format("address {}  GUID {}\n", os::text(adapter.address),
                            device::guid_text(adapter.guid));
        text += counters_text(adapter.counters, "  {:<24}{:>16}\n");
        for (const Census::Process& process : adapter.processes) text += table_of(process);
    }
    return text;
}

std::string stats_prometheus(const Census& census, const device::Settings& settings) {
    return prometheus_text(census, device::read_subnet(device::visit_state_folder(settings)).get());
}

}  // namespace

void print_stats(const device::Settings& settings, Format format) {
    const auto text_of = format == Format::json         ? stats_json
                         : format == Format::prometheus ? stats_prometheus
                                                        : stats_table;
    fmt::print("{}", text_of(Census::take(settings), settings));
    os::check(std::fflush(stdout), "cannot write to standard output");
}

}  // namespace softhca::cli
