#include "tools/bench/plan/options.hpp"

#include <boost/algorithm/string/case_conv.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <vector>

#include "fabric/config/tokens.hpp"
#include "os/error.hpp"
#include "tools/common/bench_options.hpp"

namespace softhca::bench {
namespace {

using Units = std::map<std::string, double, std::less<>>;

constexpr std::uint32_t kib = 1024;
constexpr std::uint32_t mib = kib * kib;

/// An option's value, or one item of its list.
struct OptionValue {
    std::string_view option;
    std::string_view value;

    [[noreturn]] void refuse(std::string_view cure) const {
        throw os::Error(EINVAL, option, " cannot be '", value, "': ", cure);
    }

    /// Returns the text in lower case, without the spaces around it.
    static std::string plain(std::string_view text) {
        return boost::to_lower_copy(std::string(fabric::tokens::trimmed(text)));
    }

    /// Parses a number with one of the `units`. The result must be a whole number from `least` to
    /// `most`.
    std::int64_t quantity(const Units& units, double least, double most,
                          std::string_view cure) const {
        const std::string word = plain(value);
        double number = 0;
        const auto [rest, error] = std::from_chars(word.data(), word.data() + word.size(), number,
                                                   std::chars_format::fixed);
        const auto unit = units.find(plain(rest));
        if (error != std::errc() || unit == units.end()) refuse(cure);
        number *= unit->second;
        const bool is_integer = std::abs(number - std::round(number)) < 1e-4;
        if (!is_integer || number < least || number > most) refuse(cure);
        return std::llround(number);
    }
};

Link parse_link(const OptionValue& argument) {
    const std::string name = OptionValue::plain(argument.value);
    if (name == "shm") return Link::shm;
    if (name == "udp") return Link::udp;
    if (name == "dpdk" || name == "memif") return Link::dpdk;
    argument.refuse("choose from shm, udp and dpdk, which runs over memif and takes no device");
}

std::uint32_t parse_size(const OptionValue& argument) {
    const Units units{{"", 1},      {"b", 1},   {"k", kib},  {"kb", kib},
                      {"kib", kib}, {"m", mib}, {"mb", mib}, {"mib", mib}};
    return static_cast<std::uint32_t>(
        argument.quantity(units, 1, 64 * mib, "give sizes from 1 to 64M, such as 64,4k,64KiB,1M"));
}

std::uint32_t parse_rounds(const OptionValue& argument) {
    return static_cast<std::uint32_t>(
        argument.quantity({{"", 1}}, 1, 1000, "give a whole number from 1 to 1000"));
}

Duration parse_time(const OptionValue& argument) {
    return std::chrono::microseconds(
        argument.quantity({{"", 1e6}, {"s", 1e6}, {"ms", 1e3}}, 1e3, 1e7,
                          "give from 1ms to 10s, such as 50ms or 0.5s"));
}

/// A list that is given twice holds the items of both.
template <typename Item>
void add_items(std::set<Item>& items, const OptionValue& list, Item (*parse)(const OptionValue&)) {
    for (const auto item : fabric::tokens::split(list.value, ","))
        items.insert(parse({list.option, item}));
}

std::vector<OptionValue> split_options(std::span<const std::string> words) {
    std::vector<OptionValue> given;
    for (auto next = words.begin(); next != words.end();) {
        const std::string_view word = *next++;
        const std::string_view name = word.substr(0, word.find('='));
        const auto* option =
            std::ranges::find(common::bench_options, name, &common::BenchOption::name);
        if (option == common::bench_options.end() || (option->value == nullptr && name != word)) {
            throw os::Error(EINVAL, "bench does not take '", word, "'; try 'softhca bench --help'");
        }
        const auto value = [&]() -> std::string_view {
            if (option->value == nullptr) return "";
            if (name != word) return word.substr(name.size() + 1);
            if (next != words.end() && !next->starts_with("--")) return *next++;
            throw os::Error(EINVAL, name, " needs a value");
        };
        given.push_back({name, value()});
    }
    return given;
}

Options default_options(std::span<const OptionValue> given) {
    const auto has = [&](std::string_view name) {
        return std::ranges::count(given, name, &OptionValue::option) > 0;
    };
    Options options;
    if (has("--quick")) {
        options = {.sizes = {64, 64 * kib}, .rounds = 1, .time = std::chrono::milliseconds(30)};
    } else if (has("--stages")) {
        options.time = std::chrono::milliseconds(180);
    }
    options.wants_stages = has("--stages");
    return options;
}

}  // namespace

Options parse_options(std::span<const std::string> words) {
    const std::vector<OptionValue> given = split_options(words);
    Options options = default_options(given);
    std::set<Link> links;
    std::set<std::uint32_t> sizes;
    for (const OptionValue& argument : given) {
        const std::string_view name = argument.option;
        if (options.wants_stages && (name == "--link" || name == "--rounds")) {
            throw os::Error(EINVAL, name, " does not go with --stages, which runs on shm for as ",
                            "many rounds as --time allows");
        }
        if (name == "--link") add_items(links, argument, parse_link);
        if (name == "--sizes") add_items(sizes, argument, parse_size);
        if (name == "--rounds") options.rounds = parse_rounds(argument);
        if (name == "--time") options.time = parse_time(argument);
        if (name == "--output") options.output = argument.value;
        if (options.output.empty()) argument.refuse("give a folder");
    }
    if (!links.empty()) options.links = links;
    if (!sizes.empty()) options.sizes = sizes;
    return options;
}

std::string size_text(std::uint32_t bytes) {
    if (bytes % mib == 0) return os::text(bytes / mib, " MiB");
    return bytes % kib == 0 ? os::text(bytes / kib, " KiB") : os::text(bytes, " B");
}

}  // namespace softhca::bench
