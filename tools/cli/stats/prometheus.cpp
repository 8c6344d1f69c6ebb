#include "tools/cli/stats/prometheus.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "fabric/ipc/fabric_folder.hpp"
#include "fabric/telemetry/counter_names.hpp"
#include "fabric/telemetry/sysfs_text.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/base/snapshot.hpp"

namespace softhca::cli {
namespace {

/// An adapter, a process or a QP.
struct Series {
    std::string labels;  ///< the labels that identify it
    std::string info;    ///< further labels, which may change during its life
    const fabric::Counters* counters;
    const fabric::ResourceUsage* holdings = nullptr;  ///< set only for a process
};

/// Leaves out the counters of cables and switches, which stay 0, and those that repeat another.
bool is_informative(const fabric::NamedCounter& counter) {
    fabric::Counters ones;
    ones.values.fill(1);
    return !counter.is_derived && counter.value_in(ones) != 0;
}

/// Prints the metrics of one level. Prometheus requires all samples of a metric to stand together.
std::string metrics_of(std::string_view level, std::string_view whose,
                       const std::vector<Series>& all) {
    if (all.empty()) return {};
    std::string text = fmt::format(
        "# HELP softhca_{0}_info Always 1. The labels describe {1}.\n"
        "# TYPE softhca_{0}_info gauge\n",
        level, whose);
    for (const Series& series : all) {
        text += fmt::format("softhca_{}_info{{{}{}}} 1\n", level, series.labels, series.info);
    }
    fabric::for_each_named_counter([&](std::string_view folder, const auto& counter) {
        if (!is_informative(counter)) return;
        const std::string metric = fmt::format("softhca_{}_{}_total", level, counter.name);
        text += fmt::format("# HELP {0} What sysfs calls {1}/{2}, for {3}.\n# TYPE {0} counter\n",
                            metric, folder, counter.name, whose);
        for (const Series& series : all) {
            text += fmt::format("{}{{{}}} {}\n", metric, series.labels,
                                counter.value_in(*series.counters));
        }
    });
    return text;
}

std::string holdings_of(const std::vector<Series>& processes) {
    if (processes.empty()) return {};
    std::string text;
    for (const ResourceKind& kind : resource_kinds) {
        const std::string metric = fmt::format("softhca_process_{}", kind.name);
        text += fmt::format("# HELP {0} {1} that a process has on one adapter.\n# TYPE {0} gauge\n",
                            metric, kind.meaning);
        for (const Series& series : processes) {
            text +=
                fmt::format("{}{{{}}} {}\n", metric, series.labels, series.holdings->*kind.amount);
        }
    }
    return text;
}

std::string info_of(const fabric::StatsSnapshot::Adapter& adapter,
                    const fabric::SubnetState* subnet) {
    std::string info =
        ",names=" + prometheus_quoted(fmt::format("{}", fmt::join(adapter.names, ",")));
    if (const fabric::EndPort* port = subnet != nullptr ? subnet->find(adapter.guid) : nullptr) {
        info += fmt::format(R"(,lid="{}",description={})", port->lid,
                            prometheus_quoted(port->description.view()));
    }
    return info;
}

std::string info_of(const fabric::QpRecord& qp) {
    std::string info =
        fmt::format(R"(,type="{}",state="{}")", qp_type_name(qp.type), qp_state_name(qp.state));
    if (qp.peer_qpn != 0) {
        info +=
            fmt::format(R"(,peer="{}",peer_qp="{:#x}")", os::text(qp.peer_address), qp.peer_qpn);
    }
    return info;
}

}  // namespace

std::string prometheus_text(const fabric::StatsSnapshot& stats, const fabric::Settings& settings) {
    const auto subnet = fabric::read_subnet(fabric::open_state_folder(settings));
    std::vector<Series> adapters;
    std::vector<Series> processes;
    std::vector<Series> qps;
    for (const auto& adapter : stats.adapters) {
        const std::string of_adapter =
            fmt::format(R"(adapter="{}",guid="{}")", os::text(adapter.address),
                        fabric::guid_text(adapter.guid));
        adapters.push_back({of_adapter, info_of(adapter, subnet.get()), &adapter.counters});
        for (const auto& process : adapter.processes) {
            // Processes in two PID namespaces can have the same name and PID, so the member's id is
            // a label.
            const std::string of_process =
                fmt::format(R"({},process={},pid="{}",member="{}")", of_adapter,
                            prometheus_quoted(process.name), process.pid, process.member);
            processes.push_back({of_process, "", &process.counters, &process.usage});
            for (const fabric::QpRecord& qp : process.qps) {
                qps.push_back({fmt::format(R"({},qp="{:#x}")", of_process, qp.qpn), info_of(qp),
                               &qp.counters});
            }
        }
    }
    return metrics_of("adapter", "an adapter", adapters) +
           metrics_of("process", "a living process on one adapter", processes) +
           holdings_of(processes) + metrics_of("qp", "a QP", qps);
}

}  // namespace softhca::cli
