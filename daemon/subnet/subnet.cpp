#include "daemon/subnet/subnet.hpp"

#include <algorithm>
#include <utility>

#include "daemon/subnet/administrator.hpp"
#include "daemon/subnet/attributes.hpp"
#include "daemon/subnet/manager.hpp"
#include "daemon/subnet/routing.hpp"
#include "fabric/faults/fault_list.hpp"
#include "fabric/telemetry/counter_store.hpp"
#include "fabric/telemetry/node_description.hpp"
#include "os/error.hpp"
#include "os/log.hpp"

namespace softhca::fabric {
namespace {

using subnet::Node;
using subnet::node_count;

/// Long enough for a script's next command to find its adapter as the last one left it.
constexpr std::chrono::seconds unplug_delay{1};
constexpr std::chrono::milliseconds review_period{250};
constexpr std::chrono::seconds trap_period{1};
/// A link stays down for long enough that its users notice.
constexpr std::chrono::milliseconds training_time{100};

}  // namespace

Subnet::Subnet(EventLoop& loop, const Adapters& adapters, const Members& members, Herald& herald,
               Outages& outages, const StateFolder& folder)
    : loop_(loop),
      adapters_(adapters),
      members_(members),
      herald_(herald),
      outages_(outages),
      folder_(folder),
      store_(folder.descriptor()),
      model_(store_.load()) {
    if (!model_) return;
    last_used_.fill(Clock::now());
    is_inherited_ = std::ranges::any_of(std::span(state().nodes).subspan(1),
                                        [](const device::EndPort& port) { return port.guid != 0; });
    // A manager that is still there claims its port again. Any trap may have been lost.
    for (Node node = 1; node < node_count; ++node) model_->set_is_sm(node, false);
    if (model_->registers.has_port_changed) model_->raise_trap(subnet::the_switch);
    review_faults();
    keep_reviewing();
}

void Subnet::plug(std::span<const device::Adapter> adapters,
                  std::span<const device::protocol::WantedDevice> devices) {
    if (adapters.empty()) return;
    if (!devices.empty()) stand_in_for_absent_members(adapters.front());
    if (!adapters.front().is_infiniband()) {
        has_been_ethernet_ = has_been_ethernet_ || !members_.any_absent();
        return;
    }
    const device::SubnetManager manager = adapters.front().subnet_manager;
    if (!model_ || has_been_ethernet_ || model_->registers.manager != manager) {
        model_ = std::make_unique<subnet::Model>(manager);
        review_faults();
    }
    has_been_ethernet_ = false;

    make_room(adapters);
    for (std::size_t i = 0; i < adapters.size(); ++i) {
        const device::Adapter& adapter = adapters[i];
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
        last_used_[*node] = Clock::now();
    }
    publish();
    flush_soon();
    keep_reviewing();
}

/// Until they are back, only the subnet knows what a newcomer must agree with.
void Subnet::stand_in_for_absent_members(const device::Adapter& newcomer) const {
    if (!is_inherited_ || !members_.any_absent()) return;
    if (newcomer.is_infiniband() && newcomer.subnet_manager == model_->registers.manager) return;
    throw os::Error(EBUSY,
                    "programs that have outlived the fabric's last daemon use --link-layer "
                    "infiniband --subnet-manager ",
                    model_->has_builtin_manager() ? "builtin" : "external",
                    ": give these options, end those programs, or choose another --fabric");
}

/// Those that nobody uses any longer give way.
void Subnet::make_room(std::span<const device::Adapter> adapters) {
    const auto lacks_room = [&] {
        const auto is_new = [&](const device::Adapter& adapter) { return !node_of(adapter.guid); };
        return std::ranges::count_if(adapters, is_new) >
               std::ranges::count(state().nodes, 0U, &device::EndPort::guid);
    };
    if (!lacks_room()) return;
    for (Node node = 1; node < node_count; ++node) {
        if (!is_in_use(node)) model_->unplug(node);
    }
    if (!lacks_room()) return;
    flush_soon();
    throw os::Error(ENOSPC, "the fabric's InfiniBand switch has ", device::switch_port_count,
                    " ports, and too few of them are free: end the users of some adapters (after "
                    "'softhca up', with 'softhca down'), or choose another --fabric");
}

void Subnet::unplug_all() {
    if (!model_) return;
    for (Node node = 1; node < node_count; ++node) model_->unplug(node);
    try_to_publish();
}

void Subnet::review_faults() {
    if (!model_) return;
    faults_ = device::read_fault_list(folder_.descriptor());
    for (Node node = 1; node < node_count; ++node) {
        if (const device::Adapter* adapter = adapter_at(node)) apply_faults(node, *adapter);
    }
    try_to_publish();
    flush_soon();
}

// A device's name is each program's own, so a fault that selects by it leaves the link alone.
void Subnet::apply_faults(Node node, const device::Adapter& adapter) {
    const device::Condition condition = condition_under(faults_, {&adapter}, Clock::now());
    model_->set_cut(node, condition.is_port_down || condition.is_removed);
}

void Subnet::update_description(Node node) {
    device::EndPort& port = model_->state.nodes[node];
    if (const auto written = device::read_node_description(folder_.descriptor(), port.guid))
        port.description = *written;
}

void Subnet::send(std::uint64_t from_guid, transport::mad::Datagram datagram) {
    if (!model_) return;
    if (!subnet::is_well_formed(datagram) && report_malformed_)
        report_malformed_(from_guid, datagram);
    posted_.push_back({from_guid, datagram});
    flush_soon();
}

void Subnet::set_is_sm(std::uint64_t guid, bool is_sm) {
    const auto node = node_of(guid);
    if (!node) return;
    model_->set_is_sm(*node, is_sm);
    try_to_publish();
    flush_soon();
}

const device::SubnetState& Subnet::state() const {
    static const device::SubnetState none;
    return model_ ? model_->state : none;
}

std::vector<std::uint8_t> Subnet::administer(transport::Bytes request) const {
    if (!model_ || !model_->has_builtin_manager()) return {};
    return subnet::administer(*model_, request);
}

std::optional<Node> Subnet::node_of(std::uint64_t guid) const {
    return model_ ? model_->node_of(guid) : std::nullopt;
}

const device::Adapter* Subnet::adapter_at(Node node) const {
    if (!model_->is_plugged(node)) return nullptr;
    return adapters_.find([guid = state().nodes[node].guid](const device::Adapter& adapter) {
        return adapter.guid == guid && adapter.is_infiniband();
    });
}

// Nobody knows the adapters of a member who has yet to come back to a new daemon.
bool Subnet::is_in_use(Node node) const {
    return members_.any_absent() || adapter_at(node) != nullptr;
}

void Subnet::schedule(bool& is_due, Clock::duration delay, void (Subnet::*work)()) {
    if (std::exchange(is_due, true)) return;
    loop_.after(delay, [this, &is_due, work] {
        is_due = false;
        (this->*work)();
    });
}

void Subnet::keep_reviewing() {
    schedule(is_review_due_, review_period, &Subnet::review);
}

void Subnet::review() {
    is_inherited_ = is_inherited_ && members_.any_absent();
    const Clock::time_point now = Clock::now();
    for (Node node = 1; node < node_count; ++node) {
        if (!model_->is_plugged(node)) continue;
        if (const device::Adapter* adapter = adapter_at(node)) apply_faults(node, *adapter);
        update_description(node);
        if (is_in_use(node)) last_used_[node] = now;
        if (now - last_used_[node] < unplug_delay) {
            keep_reviewing();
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

void Subnet::flush_soon() {
    schedule(is_flush_due_, {}, &Subnet::flush);
}

void Subnet::look_up_violations() try {
    const std::vector<device::PortRecord> ports =
        device::Ledger::read(folder_.descriptor()).ports();
    model_->violations = {};
    for (const device::PortRecord& port : ports) {
        const std::optional<Node> node = node_of(port.guid);
        if (!node) continue;
        model_->violations[*node].of_pkey += port.counters[device::Counter::bad_pkey];
        model_->violations[*node].of_qkey += port.counters[device::Counter::bad_qkey];
    }
} catch (const os::Error& error) {  // the manager gets the last ones known
    os::warn(error.what());
}

/// The state is published once for a burst, and before any datagram that tells of it.
void Subnet::flush() {
    const auto is_for_port_info = [](const subnet::Parcel& parcel) {
        const auto header = transport::mad::Header::of(parcel.datagram.mad);
        return parcel.datagram.destination_qp == transport::mad::smi_qp &&
               subnet::AttributeId{header.attribute} == subnet::AttributeId::port_info;
    };
    if (std::ranges::any_of(posted_, is_for_port_info)) look_up_violations();

    std::vector<subnet::Parcel> arrived;
    for (const subnet::Parcel& sent : std::exchange(posted_, {})) {
        if (const auto parcel = transmit(*model_, sent)) arrived.push_back(*parcel);
    }
    std::ranges::copy(send_traps(*model_), std::back_inserter(arrived));
    try_to_publish();

    for (Node node = 0; node < node_count; ++node) {
        if (model_->can_train(node)) schedule(is_training_due_, training_time, &Subnet::train);
        if (model_->traps[node].transaction != 0) {
            schedule(is_repetition_due_, trap_period, &Subnet::repeat_traps);
        }
    }
    for (const auto& [guid, datagram] : arrived) {
        if (deliver_) deliver_(guid, datagram);
    }
}

void Subnet::publish() {
    for (Node node = 1; node < node_count; ++node) {
        outages_.note_link(state().nodes[node].guid, std::exchange(model_->ordered_downs[node], 0),
                           model_->is_disabled(node));
    }
    if (model_->has_builtin_manager()) subnet::sweep(*model_);
    if (store_.save(*model_)) herald_.announce();
}

void Subnet::try_to_publish() {
    try {
        publish();
    } catch (const os::Error& error) {  // the next review tries again
        os::warn(error.what());
    }
}

}  // namespace softhca::fabric
