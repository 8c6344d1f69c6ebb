#include "daemon/subnet/records.hpp"

#include <algorithm>

#include "daemon/subnet/agent.hpp"
#include "daemon/subnet/manager.hpp"
#include "daemon/subnet/port_info.hpp"

namespace softhca::daemon::subnet {
namespace {

// These records have a LID, perhaps a port number, and then an SMP's attribute.
constexpr Field record_lid{0, 16};
constexpr Field record_port{16, 8};
constexpr unsigned key_size = 4;
constexpr Field ignored{};

constexpr Field inner(Field field) {
    return field.after(key_size);
}

Record record_of(const EndPort& port, Bytes attribute, std::size_t more = 0) {
    Record record((key_size + attribute.size() + more + 7) / 8 * 8);
    record_lid.set(record, port.lid);
    std::ranges::copy(attribute, &record[key_size]);
    return record;
}

/// `components` are in the order of the mask's bits.
Records matching(std::vector<Record> records, const Query& query,
                 std::initializer_list<Field> components) {
    if (query.components >> components.size() != 0) return std::nullopt;
    for (std::size_t bit = 0; const Field field : components) {
        if (!query.has(bit++)) continue;
        std::erase_if(records, [&](const Record& record) {
            return field.width <= 64
                       ? field.of(record) != field.of(query.wanted)
                       : !std::ranges::equal(field.bytes_of(record), field.bytes_of(query.wanted));
        });
    }
    return records;
}

}  // namespace

Records node_records(const Model& model, const Query& query) {
    using namespace node_info;
    constexpr Field description = inner(Field{0, 512}.after(size));
    std::vector<Record> records;
    for (Node node = 0; node < node_count; ++node) {
        if (!model.is_up(node)) continue;
        const EndPort& port = model.state.nodes[node];
        Attribute info = node_info_of(model, node);
        local_port.set(info, node == the_switch ? 0 : adapter_port);
        Record record = record_of(port, Bytes(info).first(size), description.width / 8);
        std::ranges::copy(port.description.view(), description.bytes_in(record).begin());
        records.push_back(std::move(record));
    }
    return matching(std::move(records), query,
                    {record_lid, ignored, inner(base_version), inner(class_version), inner(type),
                     inner(port_count), inner(system_image_guid), inner(node_guid),
                     inner(port_guid), inner(partition_capacity), inner(device_id), inner(revision),
                     inner(local_port), inner(vendor_id), description});
}

Records port_records(const Model& model, const Query& query) {
    using namespace port_info;
    // A port matches if it has these capabilities, whatever others it has.
    constexpr std::size_t capabilities_component = 7;
    const std::uint64_t needed =
        query.has(capabilities_component) ? inner(capabilities).of(query.wanted) : 0;

    std::vector<Record> records;
    const auto add = [&](Node node, LinkEnd port, std::size_t number) {
        Attribute info = port_info_of(model, port);
        if ((capabilities.of(info) & needed) != needed) return;
        m_key.set(info, 0);
        local_port.set(info, node == the_switch ? 0 : adapter_port);
        record_port.set(records.emplace_back(record_of(model.state.nodes[node], info)), number);
    };
    for (Node link = 0; link < node_count; ++link) add(the_switch, {link, true}, link);
    for (Node node = 1; node < node_count; ++node) {
        if (model.is_up(node)) add(node, LinkEnd::of(node), adapter_port);
    }
    return matching(std::move(records), query,
                    {record_lid, record_port, ignored, inner(m_key), inner(gid_prefix), inner(lid),
                     inner(sm_lid), ignored});
}

Records manager_records(const Model& model, const Query& query) {
    using namespace sm_info;
    Attribute info = sm_info_of(model);
    key.set(info, 0);
    return matching({record_of(model.state.nodes[the_switch], Bytes(info).first(size))}, query,
                    {record_lid, ignored, inner(guid), inner(key), inner(activity), inner(priority),
                     inner(state)});
}

}  // namespace softhca::daemon::subnet
