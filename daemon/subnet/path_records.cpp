#include <algorithm>

#include "daemon/subnet/attributes.hpp"
#include "daemon/subnet/pkeys.hpp"
#include "daemon/subnet/records.hpp"

namespace softhca::daemon::subnet {
namespace {

/// A field, and its bit in the component mask.
struct Component : Field {
    std::size_t bit;
};

namespace path_record {
constexpr std::size_t size = 64;
constexpr Component service_id_high{{0, 32}, 0};
constexpr Component service_id_low{{32, 32}, 1};
constexpr Component destination_gid{{64, 128}, 2};
constexpr Component source_gid{{192, 128}, 3};
constexpr Component destination_lid{{320, 16}, 4};
constexpr Component source_lid{{336, 16}, 5};
constexpr Component flow_label{{356, 20}, 8};
constexpr Component hop_limit{{376, 8}, 9};
constexpr Component traffic_class{{384, 8}, 10};
constexpr Component is_reversible{{392, 1}, 11};
constexpr Component pkey{{400, 16}, 13};
constexpr Component qos_class{{416, 12}, 14};
constexpr Component service_level{{428, 4}, 15};
constexpr Component mtu{{434, 6}, 17};
constexpr Component rate{{442, 6}, 19};
constexpr Component lifetime{{450, 6}, 21};
}  // namespace path_record

/// How the MTU, the rate or the lifetime is to compare with the one in the query.
enum class Selector : std::uint8_t { greater, less, exactly, best };

constexpr Component selector_of(Component value) {
    return {{value.offset - 2, 2}, value.bit - 1};
}

constexpr unsigned rate_4x_edr = 16;
/// A frame lives for at most 4.096 us times 2 to this power. Programs derive time-outs from it.
constexpr unsigned packet_lifetime = 16;

/// A value that can be compared. Rate codes are not in the order of speed, so they become Gb/s,
/// rounded down.
std::uint64_t magnitude(Component value, std::uint64_t code) {
    constexpr std::array<std::uint16_t, 25> rates{0,   0,   2,  10,  30,  5,   20,  40,  60,
                                                  80,  120, 14, 56,  112, 168, 25,  100, 200,
                                                  300, 28,  50, 400, 600, 800, 1200};
    return value.bit == path_record::rate.bit && code < rates.size() ? rates[code] : code;
}

/// Writes the path's value into the record, and returns whether the value satisfies the query.
bool set_and_match(Record& record, const Query& query, Component value, unsigned actual) {
    const Component selector = selector_of(value);
    selector.set(record, Selector::exactly);
    value.set(record, actual);
    if (!query.has(value.bit)) return true;
    const std::uint64_t have = magnitude(value, actual);
    const std::uint64_t wanted = magnitude(value, value.of(query.wanted));
    switch (query.has(selector.bit) ? selector.of<Selector>(query.wanted) : Selector::exactly) {
    case Selector::greater: return have > wanted;
    case Selector::less: return have < wanted;
    case Selector::exactly: return have == wanted;
    case Selector::best: break;
    }
    return true;
}

struct PathEnd {
    Node node;
    transport::IpAddress gid;
};

std::vector<PathEnd> path_ends(const Model& model, const Query& query, Component gid,
                               Component lid) {
    std::vector<PathEnd> ends;
    for (Node node = 0; node < node_count; ++node) {
        const EndPort& port = model.state.nodes[node];
        if (!model.is_up(node)) continue;
        if (query.has(lid.bit) && !port.has_lid(lid.of<std::uint16_t>(query.wanted))) continue;
        for (std::size_t index = 0; index < fabric::guid_table_size; ++index) {
            const transport::IpAddress own = port.gid(index);
            if (own.is_unspecified()) continue;
            if (query.has(gid.bit) && !std::ranges::equal(own.bytes, gid.bytes_of(query.wanted))) {
                continue;
            }
            ends.push_back({node, own});
            break;
        }
    }
    return ends;
}

/// The source's key for a partition in which the two can talk, or 0.
std::uint16_t shared_pkey(const EndPort& source, const EndPort& destination, const Query& query) {
    using path_record::pkey;
    const auto* found = std::ranges::find_if(source.pkeys, [&](std::uint16_t key) {
        const bool is_wanted = (key | full_member) == (pkey.of(query.wanted) | full_member);
        return (is_wanted || !query.has(pkey.bit)) && find_pkey(destination, key);
    });
    return found != source.pkeys.end() ? *found : 0;
}

std::optional<Record> path_between(const Model& model, const PathEnd& from, const PathEnd& to,
                                   const Query& query) {
    using namespace path_record;
    const EndPort& source = model.state.nodes[from.node];
    const EndPort& destination = model.state.nodes[to.node];
    const std::uint16_t key = shared_pkey(source, destination, query);
    if (key == 0 || model.state.route(source, destination.lid) == nullptr) return std::nullopt;

    Record record(size);
    std::ranges::copy(from.gid.bytes, source_gid.bytes_in(record).begin());
    std::ranges::copy(to.gid.bytes, destination_gid.bytes_in(record).begin());
    source_lid.set(record, source.lid);
    destination_lid.set(record, destination.lid);
    is_reversible.set(record, true);
    pkey.set(record, key);
    for (const Component& free : {service_id_high, service_id_low, flow_label, hop_limit,
                                  traffic_class, qos_class, service_level}) {
        if (query.has(free.bit)) free.copy(query.wanted, record);
    }
    const auto& links = model.registers.links;
    const unsigned largest = mtu_code(std::min(links[from.node].mtu, links[to.node].mtu));
    const auto set_mtu = [&] {
        unsigned code = largest;
        while (code > 0 && !set_and_match(record, query, mtu, code)) --code;
        return code > 0;
    };
    const bool matches = set_mtu() && set_and_match(record, query, rate, rate_4x_edr) &&
                         set_and_match(record, query, lifetime, packet_lifetime);
    return matches ? std::optional(std::move(record)) : std::nullopt;
}

}  // namespace

Records path_records(const Model& model, const Query& query) {
    using namespace path_record;
    const std::vector<PathEnd> destinations =
        path_ends(model, query, destination_gid, destination_lid);
    std::vector<Record> records;
    for (const PathEnd& from : path_ends(model, query, source_gid, source_lid)) {
        for (const PathEnd& to : destinations) {
            if (auto path = path_between(model, from, to, query))
                records.push_back(std::move(*path));
        }
    }
    return records;
}

}  // namespace softhca::daemon::subnet
