#include "daemon/subnet/subnet.hpp"

#include <algorithm>
#include <utility>

#include "daemon/subnet/administrator.hpp"
#include "daemon/subnet/attributes.hpp"
#include "daemon/subnet/manager.hpp"
#include "fabric/faults/fault_list.hpp"
#include "fabric/telemetry/counter_store.hpp"
#include "fabric/telemetry/node_description.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace softhca::daemon {
namespace {

using subnet::Node;
using subnet::node_count;

/// An unused adapter stays plugged in this long, so that a script's next command finds it
/// unchanged.
constexpr std::chrono::seconds unplug_delay{1};
constexpr std::chrono::milliseconds poll_period{250};
constexpr std::chrono::seconds trap_period{1};
/// A link stays down for long enough that its users notice.
constexpr std::chrono::milliseconds training_time{100};

}  // namespace

Subnet::Subnet(EventLoop& loop, const Adapters& adapters, const Members& members,
               ChangeNotifier& notifier, Outages& outages, const StateFolder& folder)
    : loop_(loop),
      adapters_(adapters),
      members_(members),
      notifier_(notifier),
      outages_(outages),
      folder_(folder),
      store_(folder.descriptor()),
      model_(store_.load()) {
    if (!model_) return;
    last_used_.fill(loop_.now());
    is_inherited_ = std::ranges::any_of(std::span(state().nodes).subspan(1),
                                        [](const fabric::EndPort& port) { return port.guid != 0; });
    // A subnet manager that is still running opens issm again. A trap may have been lost, so it is
    // raised again.
    for (Node node = 1; node < node_count; ++node) model_->set_is_sm(node, false);
    if (model_->registers.has_port_changed) model_->raise_trap(subnet::the_switch);
    reload_faults();
    poll_timer_.set_within(poll_period);
}

void Subnet::plug(std::span<const fabric::Adapter> adapters,
                  std::span<const fabric::protocol::WantedDevice> devices) {
    if (adapters.empty()) return;
    if (!devices.empty()) check_against_absent_members(adapters.front());
    if (!adapters.front().is_infiniband()) {
        has_been_ethernet_ = has_been_ethernet_ || !members_.any_absent();
        return;
    }
    const fabric::SubnetManager manager = adapters.front().subnet_manager;
    if (!model_ || has_been_ethernet_ || model_->registers.manager != manager) {
        model_ = std::make_unique<subnet::Model>(manager);
        reload_faults();
    }
    has_been_ethernet_ = false;

    make_room(adapters);
    for (std::size_t i = 0; i < adapters.size(); ++i) {
        const fabric::Adapter& adapter = adapters[i];
        std::optional<Node> node = node_of(adapter.guid);
        if (!node) {
            node = model_->free_port_for(adapter.guid);
            const std::string_view name = i < devices.size() ? devices[i].name.view() : "softhca";
            model_->plug(*node, adapter, os::text(adapter.gids[1], ' ', name));
            apply_faults(*node, adapter);
            model_->train(*node);
        }
        update_description(*node);
        model_->registers.links[*node].mtu = adapter.mtu;
        last_used_[*node] = loop_.now();
    }
    publish();
    flush_soon();
    poll_timer_.set_within(poll_period);
}

/// Until an earlier daemon's members have reconnected, only the subnet knows their link layer and
/// subnet manager.
void Subnet::check_against_absent_members(const fabric::Adapter& adapter) const {
    if (!is_inherited_ || !members_.any_absent()) return;
    if (adapter.is_infiniband() && adapter.subnet_manager == model_->registers.manager) return;
    throw os::Error(EBUSY,
                    "programs that have outlived the fabric's last daemon use --link-layer "
                    "infiniband --subnet-manager ",
                    model_->has_builtin_manager() ? "builtin" : "external",
                    ": give these options, end those programs, or choose another --fabric");
}

/// Unplugs unused adapters if the switch is full.
void Subnet::make_room(std::span<const fabric::Adapter> adapters) {
    const auto lacks_room = [&] {
        const auto is_new = [&](const fabric::Adapter& adapter) { return !node_of(adapter.guid); };
        return std::ranges::count_if(adapters, is_new) >
               std::ranges::count(state().nodes, 0U, &fabric::EndPort::guid);
    };
    if (!lacks_room()) return;
    for (Node node = 1; node < node_count; ++node) {
        if (!is_in_use(node)) model_->unplug(node);
    }
    if (!lacks_room()) return;
    flush_soon();
    throw os::Error(ENOSPC, "the fabric's InfiniBand switch has ", fabric::switch_port_count,
                    " ports, and too few of them are free: end the users of some adapters (after "
                    "'softhca up', with 'softhca down'), or choose another --fabric");
}

void Subnet::unplug_all() {
    if (!model_) return;
    for (Node node = 1; node < node_count; ++node) model_->unplug(node);
    try_to_publish();
}

void Subnet::reload_faults() {
    if (!model_) return;
    faults_ = fabric::read_fault_list(folder_.descriptor());
    for (Node node = 1; node < node_count; ++node) {
        if (const fabric::Adapter* adapter = adapter_at(node)) apply_faults(node, *adapter);
    }
    try_to_publish();
    flush_soon();
}

// Each program has its own device names, so a fault that selects by name does not affect the link.
void Subnet::apply_faults(Node node, const fabric::Adapter& adapter) {
    const fabric::Condition condition = condition_under(faults_, {&adapter}, loop_.now());
    model_->set_cut(node, condition.is_port_down || condition.is_removed);
}

void Subnet::update_description(Node node) {
    fabric::EndPort& port = model_->state.nodes[node];
    if (const auto written = fabric::read_node_description(folder_.descriptor(), port.guid))
        port.description = *written;
}

std::optional<std::uint64_t> Subnet::send(subnet::NodeDatagram sent) {
    if (!model_) return std::nullopt;
    if (sent.datagram.destination_qp != transport::mad::smi_qp) {
        const auto arrived = transmit(*model_, sent);
        return arrived ? std::optional(arrived->guid) : std::nullopt;
    }
    queued_smps_.push_back(sent);
    flush_soon();
    return std::nullopt;
}

void Subnet::set_is_sm(std::uint64_t guid, bool is_sm) {
    const auto node = node_of(guid);
    if (!node) return;
    model_->set_is_sm(*node, is_sm);
    try_to_publish();
    flush_soon();
}

const fabric::SubnetState& Subnet::state() const {
    static const fabric::SubnetState none;
    return model_ ? model_->state : none;
}

std::vector<std::uint8_t> Subnet::administer(transport::Bytes request) const {
    if (!model_ || !model_->has_builtin_manager()) return {};
    return subnet::administer(*model_, request);
}

std::optional<Node> Subnet::node_of(std::uint64_t guid) const {
    return model_ ? model_->node_of(guid) : std::nullopt;
}

const fabric::Adapter* Subnet::adapter_at(Node node) const {
    if (!model_->is_plugged(node)) return nullptr;
    return adapters_.find([guid = state().nodes[node].guid](const fabric::Adapter& adapter) {
        return adapter.guid == guid && adapter.is_infiniband();
    });
}

// While a member has not reconnected, any adapter may be one of its own.
bool Subnet::is_in_use(Node node) const {
    return members_.any_absent() || adapter_at(node) != nullptr;
}

void Subnet::poll() {
    is_inherited_ = is_inherited_ && members_.any_absent();
    const Time now = loop_.now();
    for (Node node = 1; node < node_count; ++node) {
        if (!model_->is_plugged(node)) continue;
        if (const fabric::Adapter* adapter = adapter_at(node)) apply_faults(node, *adapter);
        update_description(node);
        if (is_in_use(node)) last_used_[node] = now;
        if (now - last_used_[node] < unplug_delay) {
            poll_timer_.set_within(poll_period);
        } else {
            model_->unplug(node);
        }
    }
    flush();
}

void Subnet::repeat_traps() {
    for (subnet::PendingTrap& trap : model_->traps) trap.is_due = trap.transaction != 0;
    flush();
}

void Subnet::train() {
    for (Node node = 1; node < node_count; ++node) model_->train(node);
    flush();
}

void Subnet::read_violations() try {
    const std::vector<fabric::PortRecord> ports =
        fabric::CounterStore::read(folder_.descriptor()).ports();
    model_->violations = {};
    for (const fabric::PortRecord& port : ports) {
        const std::optional<Node> node = node_of(port.guid);
        if (!node) continue;
        model_->violations[*node].of_pkey += port.counters[fabric::Counter::bad_pkey];
        model_->violations[*node].of_qkey += port.counters[fabric::Counter::bad_qkey];
    }
} catch (const os::Error& error) {  // the subnet manager gets the previous counts
    os::warn(error.what());
}

/// Carries out the queued SMPs. The state is published once for all of them, and before any
/// response is delivered.
void Subnet::flush() {
    const auto is_for_port_info = [](const subnet::NodeDatagram& smp) {
        const auto header = transport::mad::Header::of(smp.datagram.mad);
        return subnet::AttributeId{header.attribute} == subnet::AttributeId::port_info;
    };
    if (std::ranges::any_of(queued_smps_, is_for_port_info)) read_violations();

    std::vector<subnet::NodeDatagram> arrived;
    for (const subnet::NodeDatagram& sent : std::exchange(queued_smps_, {})) {
        if (const auto smp = transmit(*model_, sent)) arrived.push_back(*smp);
    }
    std::ranges::copy(send_traps(*model_), std::back_inserter(arrived));
    try_to_publish();

    for (Node node = 0; node < node_count; ++node) {
        if (model_->can_train(node)) training_timer_.set_within(training_time);
        if (model_->traps[node].transaction != 0) trap_timer_.set_within(trap_period);
    }
    for (const subnet::NodeDatagram& smp : arrived) smp_handler_(smp);
}

void Subnet::publish() {
    for (Node node = 1; node < node_count; ++node) {
        outages_.update_link(state().nodes[node].guid,
                             std::exchange(model_->ordered_downs[node], 0),
                             model_->is_disabled(node));
    }
    if (model_->has_builtin_manager()) subnet::sweep(*model_);
    if (store_.save(*model_)) notifier_.notify();
}

void Subnet::try_to_publish() {
    try {
        publish();
    } catch (const os::Error& error) {  // the next poll tries again
        os::warn(error.what());
    }
}

}  // namespace softhca::daemon
