#include "daemon/mad/performance_agent.hpp"

#include "fabric/ipc/shared_file.hpp"
#include "fabric/telemetry/counter_names.hpp"
#include "fabric/telemetry/counter_store.hpp"
#include "os/error.hpp"

namespace softhca::daemon::mad {
namespace {

namespace performance = transport::mad::performance;

performance::Totals totals_of(const fabric::Counters& counters) {
    const auto named = [&](std::string_view name) {
        return std::ranges::find(fabric::standard_counters, name, &fabric::NamedCounter::name)
            ->value_in(counters);
    };
    return {.sent_words = named("port_xmit_data"),
            .received_words = named("port_rcv_data"),
            .sent_packets = named("port_xmit_packets"),
            .received_packets = named("port_rcv_packets"),
            .sent_unicast = named("unicast_xmit_packets"),
            .received_unicast = named("unicast_rcv_packets"),
            .sent_multicast = named("multicast_xmit_packets"),
            .received_multicast = named("multicast_rcv_packets"),
            .receive_errors = named("port_rcv_errors"),
            .discards = named("port_xmit_discards"),
            .pkey_violations = named("port_rcv_constraint_errors"),
            .link_downs = named("link_downed")};
}

/// The same link, as the switch sees it.
performance::Totals mirrored(const performance::Totals& adapter) {
    return {.sent_words = adapter.received_words,
            .received_words = adapter.sent_words,
            .sent_packets = adapter.received_packets,
            .received_packets = adapter.sent_packets,
            .sent_unicast = adapter.received_unicast,
            .received_unicast = adapter.sent_unicast,
            .sent_multicast = adapter.received_multicast,
            .received_multicast = adapter.sent_multicast,
            .link_downs = adapter.link_downs};
}

}  // namespace

transport::mad::MadBytes PerformanceAgent::answer(std::uint64_t guid,
                                                  transport::Bytes request) const {
    const auto header = transport::mad::Header::of(request);
    if (header.attribute == transport::mad::class_port_info)
        return performance::answer(request, {});

    shared_.counters.publish();
    const fabric::CounterStore store{fabric::CounterStore::read(shared_.folder).ports()};
    const std::vector<std::uint64_t> links = links_of(guid, performance::port_selected_by(request));
    const auto file_of = [&](std::uint64_t link) {
        return os::text("baselines-", os::Hex{link}, link == guid ? "" : "-switch");
    };
    std::vector<performance::PortCounters> ports;
    for (const std::uint64_t link : links) {
        const performance::Totals totals = totals_of(store.total_of(link));
        performance::Baselines baselines;
        if (!fabric::load_record(shared_.folder, file_of(link), baselines)) baselines = {};
        ports.push_back({link == guid ? totals : mirrored(totals), baselines});
    }
    const transport::mad::MadBytes response = performance::answer(request, ports);
    for (std::size_t i = 0; header.method == transport::mad::Method::set && i < links.size(); ++i) {
        fabric::store_record(shared_.folder, file_of(links[i]), ports[i].baselines);
    }
    return response;
}

std::vector<std::uint64_t> PerformanceAgent::links_of(std::uint64_t guid,
                                                      std::uint8_t selected) const {
    const auto& nodes = shared_.subnet.state().nodes;
    const bool is_for_all = selected == performance::all_ports;
    std::vector<std::uint64_t> links;
    if (guid != nodes[0].guid) {
        if (selected <= 1 || is_for_all) links.push_back(guid);
        return links;
    }
    for (std::size_t port = 1; port < nodes.size(); ++port) {
        if ((is_for_all || port == selected) && nodes[port].guid != 0)
            links.push_back(nodes[port].guid);
    }
    if (links.empty() && (is_for_all || selected < nodes.size())) links.push_back(0);
    return links;
}

}  // namespace softhca::daemon::mad
