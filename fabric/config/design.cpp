#include "fabric/config/design.hpp"

#include "fabric/config/quantity.hpp"
#include "fabric/config/tokens.hpp"

namespace softhca::fabric {
namespace {

using transport::Parameter;

double read_argument(Parameter::Unit unit, std::string_view text) {
    constexpr std::uint64_t largest_window = 1 << 20;
    switch (unit) {
    case Parameter::Unit::rate: return read_rate(text);
    case Parameter::Unit::time: return static_cast<double>(read_time(text).count());
    case Parameter::Unit::size: return static_cast<double>(read_size(text));
    case Parameter::Unit::fraction: return read_chance(text);
    case Parameter::Unit::count: break;
    }
    return static_cast<double>(read_count(text, 1, largest_window));
}

void set_argument(transport::Arguments& arguments, const tokens::KeyValue& item) {
    Parameter* parameter = tokens::find(item.name, arguments.parameters);
    if (parameter == nullptr) {
        throw os::Error(EINVAL, "'", item.name, "' is no key: choose ",
                        tokens::one_of(tokens::names_in(arguments.parameters)));
    }
    try {
        parameter->value = read_argument(parameter->unit, item.value);
        if (parameter->value == 0) throw os::Error(EINVAL, "give more than 0");
    } catch (const os::Error& error) {
        throw os::Error(EINVAL, "for ", parameter->name, ", ", error.what());
    }
}

/// On entry, `arguments` holds the parameters that all of the schemes take.
template <typename Scheme>
const Scheme& read_scheme(std::string_view spec, std::span<const Scheme> schemes,
                          const std::vector<std::string_view>& others,
                          transport::Arguments& arguments) {
    const std::vector<std::string_view> items = tokens::split(spec, ",");
    const Scheme& scheme = tokens::choose(items.front(), schemes, others);
    arguments.parameters.insert(arguments.parameters.begin(), scheme.parameters.begin(),
                                scheme.parameters.end());
    for (const std::string_view item : std::span(items).subspan(1)) {
        if (!item.empty()) set_argument(arguments, tokens::KeyValue(item));
    }
    return scheme;
}

}  // namespace

void read_congestion(std::string_view spec, transport::Design& design) {
    design.congestion = nullptr;
    if (tokens::same(tokens::trimmed(spec), "none")) return;
    transport::Arguments& arguments = design.congestion_arguments;
    arguments.parameters = {{"line-rate", Parameter::Unit::rate, design.line_rate},
                            {"cnp-interval", Parameter::Unit::time,
                             static_cast<double>(design.notification_interval.count())}};
    design.congestion = &read_scheme(spec, transport::congestion_schemes(), {"none"}, arguments);
    design.line_rate = arguments["line-rate"];
    design.notification_interval = arguments.time("cnp-interval");
}

void read_recovery(std::string_view spec, transport::Design& design) {
    transport::Arguments& arguments = design.recovery_arguments;
    arguments.parameters = {{"window", Parameter::Unit::count, static_cast<double>(design.window)}};
    design.recovery = &read_scheme(spec, transport::recovery_schemes(), {}, arguments);
    design.window = static_cast<std::uint32_t>(arguments["window"]);
}

}  // namespace softhca::fabric
