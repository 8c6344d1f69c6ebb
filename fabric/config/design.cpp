#include "fabric/config/design.hpp"

#include <functional>

#include "fabric/config/quantity.hpp"
#include "fabric/config/tokens.hpp"
#include "os/error.hpp"

namespace softhca::device {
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

void set_argument(transport::Arguments& arguments, std::string_view item) {
    const std::string_view key = words::trimmed(item.substr(0, item.find('=')));
    const std::string_view value = item.substr(std::min(item.find('='), item.size() - 1) + 1);
    std::vector<std::string_view> choices;
    for (Parameter& parameter : arguments.parameters) {
        choices.push_back(parameter.name);
        if (!words::same(parameter.name, key)) continue;
        try {
            parameter.value = read_argument(parameter.unit, value);
            if (parameter.value == 0) throw os::Error(EINVAL, "give more than 0");
        } catch (const os::Error& error) {
            throw os::Error(EINVAL, "for ", parameter.name, ", ", error.what());
        }
        return;
    }
    throw os::Error(EINVAL, "'", key, "' is no key: choose ", words::one_of(choices));
}

/// `arguments` holds those that all schemes of this kind take.
template <typename Scheme>
const Scheme& read_scheme(std::string_view spec, std::span<const Scheme> schemes,
                          std::vector<std::string_view> choices, transport::Arguments& arguments) {
    const std::vector<std::string_view> items = words::split(spec, ",");
    for (const Scheme& scheme : schemes) {
        choices.push_back(scheme.name);
        if (!words::same(scheme.name, items.front())) continue;
        arguments.parameters.insert(arguments.parameters.begin(), scheme.parameters.begin(),
                                    scheme.parameters.end());
        for (const std::string_view item : std::span(items).subspan(1)) {
            if (!item.empty()) set_argument(arguments, item);
        }
        return scheme;
    }
    throw os::Error(EINVAL, "choose ", words::one_of(choices));
}

}  // namespace

void read_congestion(std::string_view spec, transport::Design& design) {
    design.congestion = nullptr;
    if (words::same(words::trimmed(spec), "none")) return;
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

}  // namespace softhca::device
