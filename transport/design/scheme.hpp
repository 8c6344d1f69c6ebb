#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "transport/time.hpp"

namespace softhca::transport {

/// A parameter of a scheme, which users can set.
struct Parameter {
    /// Values are in bits a second, nanoseconds and bytes.
    enum class Unit : std::uint8_t { rate, time, size, fraction, count };

    std::string_view name;
    Unit unit;
    double value;  ///< the default
};

/// A scheme's parameters, as they have been set.
struct Arguments {
    std::vector<Parameter> parameters;

    /// Returns 0 for a name that the scheme has not declared.
    double operator[](std::string_view name) const {
        const auto found = std::ranges::find(parameters, name, &Parameter::name);
        return found != parameters.end() ? found->value : 0;
    }
    Duration time(std::string_view name) const {
        return Duration(static_cast<Duration::rep>((*this)[name]));
    }
};

/// A named algorithm for congestion control or loss recovery. `Part` is the interface that it
/// implements, of which each QP gets an instance.
template <typename Part, typename... Context>
struct Scheme {
    std::string_view name;
    std::span<const Parameter> parameters;
    std::unique_ptr<Part> (*create)(const Arguments&, Context...);
};

/// Serves as a Scheme's `create` for a class whose constructor has the same parameters.
template <typename Concrete>
inline constexpr auto make_part =
    [](const Arguments& given, auto context) -> std::unique_ptr<typename Concrete::Part> {
    return std::make_unique<Concrete>(given, context);
};

}  // namespace softhca::transport
