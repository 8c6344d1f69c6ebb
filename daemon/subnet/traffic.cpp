#include "daemon/subnet/traffic.hpp"

#include <utility>

#include "daemon/subnet/agent.hpp"

namespace softhca::daemon::subnet {

std::optional<NodeDatagram> transmit(Model& model, NodeDatagram sent) {
    transport::mad::Datagram& datagram = sent.datagram;
    const std::optional<Node> from = model.node_of(sent.guid);
    std::optional<Arrival> at = from ? route_datagram(model, *from, datagram) : std::nullopt;

    if (at && is_for_agent(at->node, datagram.mad)) {
        const auto answer = answer_smp(model, *at, datagram.mad);
        if (!answer) return std::nullopt;
        datagram.mad = *answer;
        std::swap(datagram.header.local.source, datagram.header.local.destination);
        std::swap(datagram.header.source, datagram.header.destination);
        at = route_datagram(model, at->node, datagram);
        model.drop_links();
    }
    if (!at) return std::nullopt;
    return NodeDatagram{model.state.nodes[at->node].guid, datagram};
}

std::vector<NodeDatagram> send_traps(Model& model) {
    std::vector<NodeDatagram> arrived;
    for (Node node = 0; node < node_count; ++node) {
        if (!std::exchange(model.traps[node].is_due, false)) continue;
        const auto trap = transmit(model, {model.state.nodes[node].guid, trap_of(model, node)});
        if (trap) arrived.push_back(*trap);
    }
    return arrived;
}

}  // namespace softhca::daemon::subnet
