#include "fabric/config/quantity.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "fabric/config/tokens.hpp"

namespace softhca::fabric {
namespace {

struct Unit {
    std::string_view name;
    std::uint64_t size;
};

constexpr std::uint64_t kilo = 1000, mega = kilo * kilo, giga = kilo * mega;
constexpr std::uint64_t kibi = 1024, mebi = kibi * kibi, gibi = kibi * mebi, tebi = kibi * gibi;

// A quantity is spelled with the first unit that divides it.
constexpr auto time_units = std::to_array<Unit>({
    {"min", 60 * giga},
    {"s", giga},
    {"ms", mega},
    {"us", kilo},
    {"ns", 1},
    {"h", 3600 * giga},
    {"sec", giga},
    {"msec", mega},
    {"usec", kilo},
    {"\u00b5s", kilo},  // the micro sign
    {"\u03bcs", kilo},  // the Greek letter
});
constexpr auto size_units = std::to_array<Unit>({
    {"TiB", tebi},
    {"GiB", gibi},
    {"MiB", mebi},
    {"KiB", kibi},
    {"", 1},
    {"B", 1},
    {"k", kibi},
    {"M", mebi},
    {"G", gibi},
    {"T", tebi},
    {"kB", kilo},
    {"MB", mega},
    {"GB", giga},
});

constexpr auto rate_prefixes =
    std::to_array<Unit>({{"T", kilo* giga}, {"G", giga}, {"M", mega}, {"k", kilo}, {"", 1}});

struct Quantity {
    double number = 0;
    std::string_view digits;
    std::string_view unit;

    /// Nothing unless it begins with a finite number that has no sign.
    static std::optional<Quantity> of(std::string_view text) {
        text = tokens::trimmed(text);
        double number = 0;
        const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
        if (error != std::errc() || !std::isfinite(number) || std::signbit(number)) return {};
        const auto length = static_cast<std::size_t>(end - text.data());
        return Quantity{number, text.substr(0, length), tokens::trimmed(text.substr(length))};
    }

    std::optional<double> in(std::span<const Unit> units) const {
        const Unit* found = tokens::find(unit, units);
        if (found == nullptr) return std::nullopt;
        return std::round(number * static_cast<double>(found->size));
    }
};

std::string with_unit(std::uint64_t amount, std::span<const Unit> units) {
    if (amount == 0) return "0";
    const Unit& unit = *std::ranges::find_if(units, [&](Unit u) { return amount % u.size == 0; });
    return os::text(amount / unit.size, unit.name);
}

/// Prints 12 significant digits, which hides the rounding error of a division by 100.
std::string leading_digits(double number) {
    std::array<char, 32> text{};
    return {text.data(),
            std::to_chars(text.begin(), text.end(), number, std::chars_format::general, 12).ptr};
}

std::optional<std::uint64_t> as_integer(std::string_view text) {
    text = tokens::trimmed(text);
    const bool is_hex = tokens::same(text.substr(0, 2), "0x");
    return tokens::whole_number<std::uint64_t>(text.substr(is_hex ? 2 : 0), is_hex ? 16 : 10);
}

transport::Duration read_time_up_to(std::string_view text, transport::Duration most,
                                    std::string_view name_of_most) {
    const auto typed = Quantity::of(text);
    if (typed && typed->unit.empty()) {
        if (typed->number == 0) return {};
        const std::string_view digits = typed->digits;
        throw os::Error(EINVAL, "add a unit, as in ", digits, "us, ", digits, "ms or ", digits,
                        's');
    }
    const auto nanoseconds = typed ? typed->in(time_units) : std::nullopt;
    if (!nanoseconds) throw os::Error(EINVAL, "give a time in ns, us, ms, s or min, such as 2ms");
    if (*nanoseconds > static_cast<double>(most.count()))
        throw os::Error(EINVAL, "give a time of at most ", name_of_most);
    return transport::Duration(static_cast<std::int64_t>(*nanoseconds));
}

}  // namespace

double read_chance(std::string_view text) {
    const auto typed = Quantity::of(text);
    if (typed && typed->unit.empty() && typed->digits == "1") {
        throw os::Error(EINVAL, "write 100% for all, or 1% for one in a hundred");
    }
    if (typed && typed->unit.empty() && typed->number > 1 && typed->number <= 100) {
        throw os::Error(EINVAL, "write ", typed->digits, "% for a percentage");
    }
    const double whole = typed && typed->unit == "%" ? 100 : 1;
    if (!typed || (whole == 1 && !typed->unit.empty()) || typed->number > whole) {
        throw os::Error(EINVAL, "give a chance from 0% to 100%, such as 1% or 0.01");
    }
    return Quantity::of(leading_digits(typed->number / whole)).value_or(Quantity{}).number;
}

std::string spell_chance(double chance) {
    return leading_digits(chance * 100) + '%';
}

transport::Duration read_time(std::string_view text) {
    return read_time_up_to(text, std::chrono::hours(1), "an hour");
}

transport::Duration read_long_time(std::string_view text) {
    return read_time_up_to(text, std::chrono::weeks(1), "a week");
}

std::string spell_time(transport::Duration time) {
    return with_unit(static_cast<std::uint64_t>(time.count()), time_units);
}

std::uint64_t read_size(std::string_view text) {
    if (const auto exact = as_integer(text)) return *exact;
    const auto typed = Quantity::of(text);
    const auto bytes = typed ? typed->in(size_units) : std::nullopt;
    if (!bytes || *bytes >= 0x1p64) {
        throw os::Error(EINVAL, "give a size in bytes, KiB, MiB, GiB or TiB, such as 1MiB");
    }
    return static_cast<std::uint64_t>(*bytes);
}

std::string spell_size(std::uint64_t bytes) {
    // A number with a unit is read as a double, which is exact only up to 2^53.
    return bytes > std::uint64_t{1} << 53 ? os::text(bytes) : with_unit(bytes, size_units);
}

double read_rate(std::string_view text) {
    constexpr auto cure = "give a rate from 1kb/s to 10Tb/s, such as 1Gb/s";
    std::optional<Quantity> typed = Quantity::of(text);
    const std::size_t place = typed ? typed->unit.find_first_of("bB") : std::string_view::npos;
    if (place == std::string_view::npos) throw os::Error(EINVAL, cure);
    const std::string_view rest = typed->unit.substr(place + 1);
    const bool is_spelled_out =
        tokens::same(rest, "it/s") || tokens::same(rest, "it") || tokens::same(rest, "its/s");
    if (!is_spelled_out && !tokens::same(rest, "/s") && !tokens::same(rest, "ps"))
        throw os::Error(EINVAL, cure);
    const bool is_in_bytes = !is_spelled_out && typed->unit[place] == 'B';
    if (is_in_bytes && rest != "/s") {
        throw os::Error(EINVAL, "write Gbit/s for bits, or GB/s for bytes");
    }
    typed->unit = typed->unit.substr(0, place);
    const double rate = typed->in(rate_prefixes).value_or(0) * (is_in_bytes ? 8 : 1);
    if (rate < 1e3 || rate > 1e13) throw os::Error(EINVAL, cure);
    return rate;
}

std::string spell_rate(double rate) {
    return with_unit(static_cast<std::uint64_t>(std::llround(rate)), rate_prefixes) + "b/s";
}

transport::Marking read_marking(std::string_view text) {
    const std::size_t at = text.find('@');
    const std::string_view sizes = text.substr(0, at);
    const std::size_t dots = sizes.find("..");
    const std::uint64_t least = read_size(sizes.substr(0, dots));
    const std::uint64_t most =
        dots == std::string_view::npos ? least : read_size(sizes.substr(dots + 2));
    if (most < least) throw os::Error(EINVAL, "give the smaller size first, as in 5kB..200kB@1%");
    if (most == least && at != std::string_view::npos)
        throw os::Error(EINVAL, "a chance needs two sizes to rise between, as in 5kB..200kB@1%");
    return {least, most, at == std::string_view::npos ? 1 : read_chance(text.substr(at + 1))};
}

std::string spell_marking(const transport::Marking& marking) {
    if (marking.least == marking.most) return spell_size(marking.least);
    return os::text(spell_size(marking.least), "..", spell_size(marking.most), '@',
                    spell_chance(marking.chance));
}

std::uint64_t read_count(std::string_view text, std::uint64_t least, std::uint64_t most) {
    const auto count = as_integer(text);
    if (count && *count >= least && *count <= most) return *count;
    throw os::Error(EINVAL, "give a whole number from ", least,
                    most == ~std::uint64_t{0} ? " up" : os::text(" to ", most));
}

}  // namespace softhca::fabric
