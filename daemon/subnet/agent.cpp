#include "daemon/subnet/agent.hpp"

#include <algorithm>

#include "daemon/subnet/manager.hpp"
#include "daemon/subnet/port_info.hpp"
#include "transport/mad/header.hpp"

namespace softhca::daemon::subnet {
namespace {

namespace mad = transport::mad;
namespace status = mad::status;

/// The vendor that ibv_query_device gives.
constexpr std::uint32_t locally_administered_oui = 0x020000;

NodeType type_of(Node node) {
    return node == the_switch ? NodeType::switch_node : NodeType::channel_adapter;
}

/// Carries out one Get or Set at a node. Each attribute's function leaves the current value in
/// `data_`, and returns the MAD status.
class AttributeAccess {
public:
    AttributeAccess(Model& model, Arrival at, const mad::Header& header, MutableBytes data)
        : model_(model),
          at_(at),
          node_(model.state.nodes[at.node]),
          modifier_(header.modifier),
          is_set_(header.method == mad::Method::set),
          data_(data) {}

    std::uint16_t to(AttributeId attribute) {
        using enum AttributeId;
        switch (attribute) {
        case node_description: return description();
        case node_info: return node();
        case guid_info: return guids();
        case port_info: return port();
        case pkey_table: return pkeys();
        case lane_map: return lanes();
        case arbitration_table: return arbitration();
        default: break;
        }
        if (at_.node != the_switch) return status::bad_attribute;
        switch (attribute) {
        case switch_info: return switch_attributes();
        case linear_forwarding_table: return linear_forwarding();
        case multicast_forwarding_table: return multicast_forwarding();
        case sm_info: return manager();
        default: return status::bad_attribute;
        }
    }

private:
    std::size_t modifier_bits(unsigned lowest, unsigned count) const {
        return modifier_ >> lowest & ((1U << count) - 1);
    }

    /// On an adapter, port number 0 means the port at which the SMP arrived.
    std::optional<LinkEnd> port_numbered(std::size_t number) const {
        if (number > (at_.node == the_switch ? fabric::switch_port_count : adapter_port)) return {};
        return at_.node == the_switch ? LinkEnd{number, true} : LinkEnd::of(at_.node);
    }

    template <typename Range>
    std::uint16_t respond_with(const Range& value) {
        std::ranges::fill(data_, 0);
        std::ranges::copy(value, data_.begin());
        return status::success;
    }

    /// Gets or sets a table whose entries need no validation.
    template <typename Entries>
    std::uint16_t table(Entries&& entries) {
        constexpr Field entry{0, 8 * sizeof entries[0]};
        Attribute present{};
        for (std::size_t i = 0; i < entries.size(); ++i) {
            if (is_set_) entries[i] = entry[i].of<std::ranges::range_value_t<Entries>>(data_);
            entry[i].set(present, entries[i]);
        }
        return respond_with(present);
    }

    std::uint16_t description() {
        return is_set_ ? status::bad_attribute : respond_with(node_.description.view());
    }

    std::uint16_t node() {
        if (is_set_) return status::bad_attribute;
        respond_with(node_info_of(model_, at_.node));
        node_info::local_port.set(data_, at_.port);
        return status::success;
    }

    std::uint16_t guids() {
        if (modifier_ != 0) return status::bad_value;
        constexpr Field guid{0, 64};
        guid[0].set(data_, node_.guid);
        for (std::size_t i = 0; i < node_.aliases.size(); ++i) {
            if (is_set_) node_.aliases[i] = guid[i + 1].of(data_);
            guid[i + 1].set(data_, node_.aliases[i]);
        }
        return status::success;
    }

    // The modifier's highest bit says that the manager knows of extended speeds.
    std::uint16_t port() {
        const std::optional<LinkEnd> port = port_numbered(modifier_bits(0, 31));
        if (!port) return status::bad_value;
        const bool is_valid = !is_set_ || set_port_info(model_, *port, data_);
        respond_with(port_info_of(model_, *port));
        port_info::local_port.set(data_, at_.port);
        return is_valid ? status::success : status::bad_value;
    }

    // The switch enforces no partitions, so only its port 0 has a table.
    std::uint16_t pkeys() {
        const std::size_t block_and_port =
            at_.node == the_switch ? modifier_ : modifier_bits(0, 16);
        return block_and_port == 0 ? table(node_.pkeys) : status::bad_value;
    }

    std::uint16_t lanes() {
        auto& links = model_.registers.links;
        if (at_.node != the_switch) return table(links[at_.node].adapter_lanes);
        const std::size_t in = modifier_bits(8, 24);
        const std::size_t out = modifier_bits(0, 8);
        if (in >= node_count || out >= node_count) return status::bad_value;
        return table(links[out].switch_lanes[in]);
    }

    std::uint16_t arbitration() {
        constexpr std::size_t low_block = 1;
        constexpr std::size_t high_block = 3;
        const std::size_t block = modifier_bits(16, 16);
        const auto port = port_numbered(at_.node == the_switch ? modifier_bits(0, 16) : 0);
        if (!port || (block != low_block && block != high_block)) return status::bad_value;
        PortRegisters& registers = model_.registers_of(*port);
        return table(block == low_block ? registers.low_arbitration : registers.high_arbitration);
    }

    std::uint16_t switch_attributes() {
        using namespace switch_info;
        Registers& registers = model_.registers;
        const bool is_valid = !is_set_ || linear_top.of(data_) < fabric::lid_capacity;
        if (is_set_ && is_valid) {
            for (const Field field : {default_ports, lifetime, multicast_top}) {
                field.copy(data_, registers.switch_info);
            }
            if (port_state_change.of(data_) != 0) registers.has_port_changed = false;
            registers.linear_top = linear_top.of<std::uint16_t>(data_);
            model_.apply_forwarding();
        }
        respond_with(registers.switch_info);
        linear_capacity.set(data_, fabric::lid_capacity);
        multicast_capacity.set(data_, multicast_lid_count);
        linear_top.set(data_, registers.linear_top);
        port_state_change.set(data_, registers.has_port_changed);
        return is_valid ? status::success : status::bad_value;
    }

    std::uint16_t linear_forwarding() {
        constexpr std::size_t block_size = 64;
        if (modifier_ >= fabric::lid_capacity / block_size) return status::bad_value;
        table(std::span(model_.registers.linear).subspan(modifier_ * block_size, block_size));
        model_.apply_forwarding();
        return status::success;
    }

    std::uint16_t multicast_forwarding() {
        constexpr std::size_t block_size = 32;
        auto& masks = model_.registers.multicast;
        const std::size_t position = modifier_bits(28, 4);
        const std::size_t first = modifier_bits(0, 9) * block_size;
        if (position >= masks.size() || first >= multicast_lid_count) return status::bad_value;
        return table(std::span(masks[position]).subspan(first, block_size));
    }

    // The built-in manager refuses every Set of SMInfo, and so never hands over to another manager.
    std::uint16_t manager() {
        if (!model_.has_builtin_manager()) return status::bad_attribute;
        ++model_.manager_activity;
        respond_with(sm_info_of(model_));
        return is_set_ ? status::bad_value : status::success;
    }

    Model& model_;
    Arrival at_;
    EndPort& node_;
    std::uint32_t modifier_;
    bool is_set_;
    MutableBytes data_;
};

enum class MKeyCheck { passed, hide_key, failed };

/// Checks an SMP's M_Key against the port's protection level, and counts a violation. The M_Key's
/// lease never runs out.
MKeyCheck check_m_key(Attribute& port, const mad::MadBytes& request) {
    using namespace port_info;
    if (m_key.of(port) == 0 || m_key.of(port) == smp::m_key.of(request)) return MKeyCheck::passed;
    if (mad::Header::of(request).method == mad::Method::get) {
        if (m_key_protection.of(port) == 0) return MKeyCheck::passed;
        if (m_key_protection.of(port) == 1) return MKeyCheck::hide_key;
    }
    m_key_violations.set(port, std::min<std::uint64_t>(m_key_violations.of(port) + 1, UINT16_MAX));
    return MKeyCheck::failed;
}

}  // namespace

bool is_for_agent(Node node, const mad::MadBytes& request) {
    const auto header = mad::Header::of(request);
    if (!is_subnet_management(header.management_class)) return false;
    if (node == the_switch || header.method == mad::Method::trap_repress) return true;
    return !header.is_response() && header.method != mad::Method::trap &&
           AttributeId{header.attribute} != AttributeId::sm_info;
}

std::optional<mad::MadBytes> answer_smp(Model& model, Arrival at, const mad::MadBytes& request) {
    using enum mad::Method;
    const auto header = mad::Header::of(request);
    const MKeyCheck m_key_check =
        check_m_key(model.registers_of(LinkEnd::of(at.node)).info, request);
    if (m_key_check == MKeyCheck::failed) return std::nullopt;

    PendingTrap& pending = model.traps[at.node];
    if (header.method == trap_repress && header.transaction == pending.transaction) pending = {};
    if (header.is_response() || header.method == trap || header.method == send) return std::nullopt;
    if (header.base_version != 1 || header.class_version != 1) {
        return mad::response_to(request, status::bad_version);
    }
    if (header.method != get && header.method != set) {
        return mad::response_to(request, status::bad_method);
    }

    mad::MadBytes response = request;
    const MutableBytes data = smp::data.bytes_in(response);
    const AttributeId attribute{header.attribute};
    header.response(AttributeAccess(model, at, header, data).to(attribute)).write_to(response);
    if (attribute == AttributeId::port_info && m_key_check == MKeyCheck::hide_key) {
        port_info::m_key.set(data, 0);
    }
    return response;
}

mad::Datagram trap_of(const Model& model, Node node) {
    const EndPort& port = model.state.nodes[node];
    mad::Datagram trap{.source_qp = mad::smi_qp, .destination_qp = mad::smi_qp};
    trap.header.routing = transport::Routing::local;
    trap.header.local = {.destination = port.sm_lid, .service_level = port.sm_sl};
    mad::Header{.management_class = mad::Class::subnet,
                .method = mad::Method::trap,
                .transaction = model.traps[node].transaction,
                .attribute = static_cast<std::uint16_t>(AttributeId::notice)}
        .write_to(trap.mad);
    smp::m_key.set(trap.mad, port_info::m_key.of(model.registers_of(LinkEnd::of(node)).info));

    using namespace notice;
    const MutableBytes data = smp::data.bytes_in(trap.mad);
    is_generic.set(data, true);
    producer.set(data, type_of(node));
    issuer.set(data, port.lid);
    if (node == the_switch) {
        type.set(data, urgent);
        trap_number.set(data, link_state_changed);
        switch_lid.set(data, port.lid);
    } else {
        type.set(data, informational);
        trap_number.set(data, capabilities_changed);
        changed_lid.set(data, port.lid);
        capabilities.set(data, port.capabilities);
    }
    return trap;
}

Attribute node_info_of(const Model& model, Node node) {
    using namespace node_info;
    Attribute info{};
    base_version.set(info, 1);
    class_version.set(info, 1);
    type.set(info, type_of(node));
    port_count.set(info, node == the_switch ? fabric::switch_port_count : 1);
    for (const Field guid : {system_image_guid, node_guid, port_guid}) {
        guid.set(info, model.state.nodes[node].guid);
    }
    partition_capacity.set(info, fabric::pkey_table_size);
    vendor_id.set(info, locally_administered_oui);
    return info;
}

}  // namespace softhca::daemon::subnet
