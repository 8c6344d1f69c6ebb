#include <nlohmann/json.hpp>

#include "tools/bench/report/report.hpp"

namespace softhca::bench {
namespace {

using Json = nlohmann::ordered_json;

Json method_json(const Options& options) {
    return {
        {"rounds", options.rounds},
        {"seconds_per_measurement", std::chrono::duration<double>(options.time).count()},
        {"sizes", options.sizes},
        {"figures", "Medians of the rounds, in each of which every backend has a turn."},
        {"latency", "Half the round trip of a ping-pong in which both ends poll; RC sends."},
        {"stream",
         "Payload in one direction, until all has arrived; RDMA writes to a passive target."},
        {"carrier", "The bare link, with the same frames and copies but no transport."},
        {"veth", "Two network namespaces and a veth pair with an MTU of 1500; default options."},
        {"per_message",
         "Of all threads of both workers, in a pass of its own; null if not counted."},
        {"ratio", "The median of the rounds' own. Above 1, the case is ahead of its baseline."}};
}

Json costs_json(const Costs& costs) {
    const auto or_null = [](std::optional<double> cost) { return cost ? Json(*cost) : Json(); };
    return {{"allocations", or_null(costs.allocations)},
            {"system_calls", or_null(costs.system_calls)}};
}

Json row_json(const Row& row) {
    return {{"contender", row.backend},
            {"size", row.size},
            {"latency_median_us", row.latency},
            {"latency_p99_us", row.latency_p99},
            {"bandwidth_gbps", row.bandwidth},
            {"messages_per_second", row.rate * 1e6},
            {"per_message",
             {{"ping_pong", costs_json(row.ping_pong)}, {"stream", costs_json(row.stream)}}}};
}

Json case_json(const Case& one) {
    return {{"case", one.title},
            {"unit", one.unit},
            {"value", one.value},
            {"baseline", one.baseline_name},
            {"baseline_value", one.baseline},
            {"ratio", one.ratio}};
}

}  // namespace

std::string as_json(const Report& report) {
    const Machine& machine = report.machine;
    Json json{{"version", SOFTHCA_VERSION},
              {"machine",
               {{"processor", machine.processor},
                {"cores", machine.cores},
                {"kernel", machine.kernel},
                {"architecture", machine.architecture}}},
              {"method", method_json(report.options)}};
    for (const char* list : {"results", "cases", "skipped", "failed"}) json[list] = Json::array();
    for (const Row& row : report.rows) json["results"].push_back(row_json(row));
    for (const Case& one : report.cases) json["cases"].push_back(case_json(one));
    for (const auto& [backend, has_failed, reason] : report.errors) {
        json[has_failed ? "failed" : "skipped"].push_back(
            {{"contender", backend}, {"reason", reason}});
    }
    // A reason may quote a path, which need not be UTF-8.
    return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace softhca::bench
