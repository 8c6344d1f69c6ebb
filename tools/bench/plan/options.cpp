#include "tools/bench/plan/options.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <vector>

#include "os/error.hpp"
#include "tools/cli/bench_options.hpp"

namespace softhca::bench {
namespace {

using cli::BenchKey;
using Units = std::map<std::string, double, std::less<>>;

constexpr std::uint32_t kib = 1024;
constexpr std::uint32_t mib = kib * kib;

/// An option's value, or one item of its list.
struct Typed {
    std::string_view option;
    std::string_view value;

    [[noreturn]] void refuse(std::string_view cure) const {
        throw os::Error(EINVAL, option, " cannot be '", value, "': ", cure);
    }

    std::vector<Typed> items() const {
        std::vector<Typed> found;
        for (std::size_t start = 0; start <= value.size();) {
            const std::size_t end = std::min(value.find(',', start), value.size());
            found.push_back({option, value.substr(start, end - start)});
            start = end + 1;
        }
        return found;
    }

    /// In lower case, without the spaces around it.
    static std::string plain(std::string_view text) {
        text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
        std::string word(text.substr(0, text.find_last_not_of(' ') + 1));
        for (char& letter : word) letter = static_cast<char>(std::tolower(letter & 0xff));
        return word;
    }

    /// A number and one of the units, which come to a whole number from `least` to `most`.
    std::int64_t quantity(const Units& units, double least, double most,
                          std::string_view cure) const {
        const std::string word = plain(value);
        double number = 0;
        const auto [rest, error] = std::from_chars(word.data(), word.data() + word.size(), number,
                                                   std::chars_format::fixed);
        const auto unit = units.find(plain(rest));
        if (error != std::errc() || unit == units.end()) refuse(cure);
        number *= unit->second;
        const bool is_whole = std::abs(number - std::round(number)) < 1e-4;
        if (!is_whole || number < least || number > most) refuse(cure);
        return std::llround(number);
    }
};

Link parse_link(const Typed& typed) {
    const std::string name = Typed::plain(typed.value);
    if (name == "shm") return Link::shm;
    if (name == "udp") return Link::udp;
    if (name == "dpdk" || name == "memif") return Link::dpdk;
    typed.refuse("choose from shm, udp and dpdk, which runs over memif and takes no device");
}

std::uint32_t parse_size(const Typed& typed) {
    const Units units{{"", 1},      {"b", 1},   {"k", kib},  {"kb", kib},
                      {"kib", kib}, {"m", mib}, {"mb", mib}, {"mib", mib}};
    return static_cast<std::uint32_t>(
        typed.quantity(units, 1, 64 * mib, "give sizes from 1 to 64M, such as 64,4k,64KiB,1M"));
}

std::uint32_t parse_rounds(const Typed& typed) {
    return static_cast<std::uint32_t>(
        typed.quantity({{"", 1}}, 1, 1000, "give a whole number from 1 to 1000"));
}

Duration parse_time(const Typed& typed) {
    return std::chrono::microseconds(typed.quantity({{"", 1e6}, {"s", 1e6}, {"ms", 1e3}}, 1e3, 1e7,
                                                    "give from 1ms to 10s, such as 50ms or 0.5s"));
}

/// A list that is given twice holds the items of both.
template <typename Item>
void add_items(std::set<Item>& items, const Typed& list, Item (*parse)(const Typed&)) {
    for (const Typed& item : list.items()) items.insert(parse(item));
}

/// An option as it was given.
struct Given {
    BenchKey key;
    Typed typed;
};

std::vector<Given> split_options(std::span<const std::string> words) {
    std::vector<Given> given;
    for (auto next = words.begin(); next != words.end();) {
        const std::string_view word = *next++;
        const std::string_view name = word.substr(0, word.find('='));
        const auto* option = std::ranges::find(cli::bench_options, name, &cli::BenchOption::name);
        if (option == cli::bench_options.end() || (option->value == nullptr && name != word)) {
            throw os::Error(EINVAL, "bench does not take '", word, "'; try 'softhca bench --help'");
        }
        const auto value = [&]() -> std::string_view {
            if (option->value == nullptr) return "";
            if (name != word) return word.substr(name.size() + 1);
            if (next != words.end() && !next->starts_with("--")) return *next++;
            throw os::Error(EINVAL, name, " needs a value");
        };
        given.push_back({option->key, {name, value()}});
    }
    return given;
}

Options default_options(std::span<const Given> given) {
    const auto has = [&](BenchKey key) { return std::ranges::count(given, key, &Given::key) > 0; };
    Options options;
    if (has(BenchKey::quick)) {
        options = {.sizes = {64, 64 * kib}, .rounds = 1, .time = std::chrono::milliseconds(30)};
    } else if (has(BenchKey::stages)) {
        options.time = std::chrono::milliseconds(180);
    }
    options.wants_stages = has(BenchKey::stages);
    return options;
}

}  // namespace

Options parse_options(std::span<const std::string> words) {
    const std::vector<Given> given = split_options(words);
    Options options = default_options(given);
    std::set<Link> links;
    std::set<std::uint32_t> sizes;
    for (const auto& [key, typed] : given) {
        if (options.wants_stages && (key == BenchKey::link || key == BenchKey::rounds)) {
            throw os::Error(EINVAL, typed.option,
                            " does not go with --stages, which runs on shm for as "
                            "many rounds as --time allows");
        }
        switch (key) {
        case BenchKey::link: add_items(links, typed, parse_link); break;
        case BenchKey::sizes: add_items(sizes, typed, parse_size); break;
        case BenchKey::rounds: options.rounds = parse_rounds(typed); break;
        case BenchKey::time: options.time = parse_time(typed); break;
        case BenchKey::output:
            if (typed.value.empty()) typed.refuse("give a folder");
            options.output = typed.value;
            break;
        case BenchKey::quick:
        case BenchKey::stages: break;  // they have chosen the defaults
        }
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
