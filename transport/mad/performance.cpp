#include "transport/mad/performance.hpp"

namespace softhca::transport::mad::performance {
namespace {

constexpr std::size_t attribute_offset = 64;

struct Gauge {
    std::uint64_t Totals::*total;
    unsigned offset;  ///< in the attribute
    unsigned size;
    unsigned select;  ///< its bit in CounterSelect
};

constexpr auto basic_gauges = std::to_array<Gauge>({
    {&Totals::link_downs, 7, 1, 2},
    {&Totals::receive_errors, 8, 2, 3},
    {&Totals::discards, 14, 2, 6},
    {&Totals::pkey_violations, 17, 1, 8},
    {&Totals::sent_words, 24, 4, 12},
    {&Totals::received_words, 28, 4, 13},
    {&Totals::sent_packets, 32, 4, 14},
    {&Totals::received_packets, 36, 4, 15},
});

constexpr auto extended_gauges = std::to_array<Gauge>({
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

MadBytes read_counters(Bytes request, std::span<Meter> meters, std::span<const Gauge> gauges,
                       Totals Baselines::*which) {
    constexpr std::size_t selectors_end = attribute_offset + 4;
    const auto select = layout::load<std::uint16_t>(&request[attribute_offset + 2]);
    const bool resets = Header::of(request).method == Method::set;

    MadBytes response = response_to(request.first(selectors_end));
    for (const Gauge& gauge : gauges) {
        std::uint64_t sum = 0;
        for (Meter& meter : meters) {
            const std::uint64_t total = meter.totals.*gauge.total;
            std::uint64_t& baseline = meter.baselines.*which.*gauge.total;
            if (resets && (select >> gauge.select & 1) != 0) baseline = total;
            sum += total - std::min(total, baseline);
        }
        // A counter stops at its highest value.
        sum = std::min(sum, ~std::uint64_t{0} >> (64 - 8 * gauge.size));
        for (unsigned byte = gauge.size; byte-- > 0; sum >>= 8)
            response[attribute_offset + gauge.offset + byte] = static_cast<std::uint8_t>(sum);
    }
    return response;
}

}  // namespace

std::uint8_t port_selected_by(Bytes request) {
    return request[attribute_offset + 1];
}

MadBytes answer(Bytes request, std::span<Meter> selected) {
    const Header header = Header::of(request);
    if (header.attribute == class_port_info && header.method == Method::get)
        return describe_class(request);
    if (header.attribute != port_counters && header.attribute != port_counters_extended)
        return response_to(request, status::bad_attribute);
    if (selected.empty()) return response_to(request, status::bad_value);
    if (header.attribute == port_counters)
        return read_counters(request, selected, basic_gauges, &Baselines::basic);
    return read_counters(request, selected, extended_gauges, &Baselines::extended);
}

}  // namespace softhca::transport::mad::performance
