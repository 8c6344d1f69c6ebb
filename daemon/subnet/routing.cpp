#include "daemon/subnet/routing.hpp"

#include "daemon/subnet/attributes.hpp"
#include "transport/mad/header.hpp"

namespace softhca::daemon::subnet {
namespace {

using transport::permissive_lid;
using transport::mad::Datagram;

Arrival within(Node node) {
    return {node, node == the_switch ? 0 : adapter_port};
}

std::optional<Arrival> by_lid(const Model& model, Node from, Datagram& datagram) {
    transport::LocalRoute& route = datagram.header.local;
    const EndPort& source = model.state.nodes[from];
    route.source = source.lid | source.path_bits(route.source);
    const bool is_smp = datagram.destination_qp == transport::mad::smi_qp;
    const EndPort* target = model.state.route(source, route.destination, is_smp);
    if (target == nullptr) return std::nullopt;
    const Node node = model.node_of(*target);
    return Arrival{node, node == the_switch ? from : adapter_port};
}

/// Follows the cable on that port of the node.
std::optional<Arrival> hop(const Model& model, Node from, std::size_t port) {
    if (from != the_switch) {
        if (port == adapter_port && model.is_up(from)) return Arrival{the_switch, from};
    } else if (port != 0 && port < node_count && model.is_up(port)) {
        return Arrival{port, adapter_port};
    }
    return std::nullopt;
}

/// Follows the directed part of a route. Only a switch forwards at an intermediate hop (C14-9:2 and
/// C14-13:2 in Linux's smi.c). On the way out, each node enters its receiving port in the return
/// path.
std::optional<Arrival> by_path(const Model& model, Arrival at, MutableBytes mad) {
    const bool is_returning = smp::is_returning.of(mad) != 0;
    const std::size_t count = smp::hop_count.of(mad);
    for (std::size_t step = 1; step <= count; ++step) {
        if (step > 1 && at.node != the_switch) return std::nullopt;
        const Field exit =
            is_returning ? smp::return_path[count + 1 - step] : smp::initial_path[step];
        const std::optional<Arrival> next = hop(model, at.node, exit.of(mad));
        if (!next) return std::nullopt;
        at = *next;
        if (!is_returning) smp::return_path[step].set(mad, at.port);
    }
    smp::hop_pointer.set(mad, is_returning ? 0 : count + 1);
    return at;
}

/// A LID-routed part may come before the directed part, and another after it. A permissive DrSLID
/// or DrDLID says that there is none at that end.
std::optional<Arrival> by_directed_route(const Model& model, Node from, Datagram& datagram) {
    auto near = smp::directed_source.of<std::uint16_t>(datagram.mad);
    auto far = smp::directed_destination.of<std::uint16_t>(datagram.mad);
    if (smp::is_returning.of(datagram.mad) != 0) std::swap(near, far);

    auto at = near == permissive_lid ? within(from) : by_lid(model, from, datagram);
    if (at) at = by_path(model, *at, datagram.mad);
    if (!at) return std::nullopt;

    datagram.header.local.source = permissive_lid;
    datagram.header.local.destination = far;
    if (far == permissive_lid) return at;
    const bool can_pass_on = at->node == the_switch || model.state.nodes[at->node].has_lid(far);
    return can_pass_on ? by_lid(model, at->node, datagram) : std::nullopt;
}

}  // namespace

bool is_well_formed(const Datagram& datagram) {
    namespace mad = transport::mad;
    const mad::Class management_class = mad::Header::of(datagram.mad).management_class;
    const std::uint32_t qp = is_subnet_management(management_class) ? mad::smi_qp : mad::gsi_qp;
    if (datagram.source_qp != qp || datagram.destination_qp != qp) return false;
    if (management_class != mad::Class::directed_route) return true;
    const std::size_t count = smp::hop_count.of(datagram.mad);
    const std::size_t start = smp::is_returning.of(datagram.mad) != 0 ? count + 1 : 0;
    return count <= smp::max_hops && smp::hop_pointer.of(datagram.mad) == start;
}

std::optional<Arrival> route_datagram(const Model& model, Node from, Datagram& datagram) {
    using namespace transport::mad;
    if (!is_well_formed(datagram)) return std::nullopt;
    const bool is_directed = Header::of(datagram.mad).management_class == Class::directed_route;
    return is_directed ? by_directed_route(model, from, datagram) : by_lid(model, from, datagram);
}

}  // namespace softhca::daemon::subnet
