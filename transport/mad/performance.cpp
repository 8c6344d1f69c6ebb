#include "transport/mad/performance.hpp"

#include "transport/mad/field.hpp"

namespace softhca::transport::mad::performance {
namespace {

constexpr std::size_t attribute_offset = 64;

struct CounterField {
    std::uint64_t Totals::*total;
    unsigned offset;  ///< in the attribute
    unsigned size;
    unsigned select;  ///< its bit in CounterSelect
};

constexpr auto basic_fields = std::to_array<CounterField>({
    {&Totals::link_downs, 7, 1, 2},
    {&Totals::receive_errors, 8, 2, 3},
    {&Totals::discards, 14, 2, 6},
    {&Totals::pkey_violations, 17, 1, 8},
    {&Totals::sent_words, 24, 4, 12},
    {&Totals::received_words, 28, 4, 13},
    {&Totals::sent_packets, 32, 4, 14},
    {&Totals::received_packets, 36, 4, 15},
});

constexpr auto extended_fields = std::to_array<CounterField>({
    {&Totals::sent_words, 8, 8, 0},
    {&Totals::received_words, 16, 8, 1},
    {&Totals::sent_packets, 24, 8, 2},
    {&Totals::received_packets, 32, 8, 3},
    {&Totals::sent_unicast, 40, 8, 4},
    {&Totals::received_unicast, 48, 8, 5},
    {&Totals::sent_multicast, 56, 8, 6},
    {&Totals::received_multicast, 64, 8, 7},
});

MadBytes describe_class(Bytes request) {
    constexpr std::uint16_t selects_all_ports = 1 << 8;
    constexpr std::uint16_t has_extended_counters = 1 << 9;
    constexpr std::uint16_t has_transmit_wait = 1 << 12;
    constexpr std::uint32_t response_time = 18;  // about a second

    MadBytes response = response_to(request.first(Header::size));
    std::uint8_t* info = &response[attribute_offset];
    info[0] = info[1] = 1;  // base and class version
    layout::store<std::uint16_t>(info + 2,
                                 selects_all_ports | has_extended_counters | has_transmit_wait);
    layout::store(info + 4, response_time);
    return response;
}

MadBytes read_counters(Bytes request, std::span<PortCounters> ports,
                       std::span<const CounterField> fields, Totals Baselines::*which) {
    constexpr std::size_t selectors_end = attribute_offset + 4;
    const auto select = layout::load<std::uint16_t>(&request[attribute_offset + 2]);
    const bool resets = Header::of(request).method == Method::set;

    MadBytes response = response_to(request.first(selectors_end));
    for (const CounterField& field : fields) {
        std::uint64_t sum = 0;
        for (PortCounters& port : ports) {
            const std::uint64_t total = port.totals.*field.total;
            std::uint64_t& baseline = port.baselines.*which.*field.total;
            if (resets && (select >> field.select & 1) != 0) baseline = total;
            sum += total - std::min(total, baseline);
        }
        // A counter saturates at its highest value.
        sum = std::min(sum, ~std::uint64_t{0} >> (64 - 8 * field.size));
        Field{8 * field.offset, 8 * field.size}.after(attribute_offset).set(response, sum);
    }
    return response;
}

}  // namespace

std::uint8_t port_selected_by(Bytes request) {
    return request[attribute_offset + 1];
}

MadBytes answer(Bytes request, std::span<PortCounters> selected) {
    const Header header = Header::of(request);
    if (header.attribute == class_port_info && header.method == Method::get)
        return describe_class(request);
    if (header.attribute != port_counters && header.attribute != port_counters_extended)
        return response_to(request, status::bad_attribute);
    if (selected.empty()) return response_to(request, status::bad_value);
    if (header.attribute == port_counters)
        return read_counters(request, selected, basic_fields, &Baselines::basic);
    return read_counters(request, selected, extended_fields, &Baselines::extended);
}

}  // namespace softhca::transport::mad::performance
