#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/error.hpp"

// Splits and matches the text that users type. Each token is a view of the original text, so that
// an error message can underline it.
namespace softhca::fabric::tokens {

inline std::string_view trimmed(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    return text.substr(0, text.find_last_not_of(blanks) + 1);
}

/// The trimmed pieces between any of the separators, empty ones too.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> pieces;
    for (std::size_t start = 0; start <= text.size();) {
        const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
        pieces.push_back(trimmed(text.substr(start, end - start)));
        start = end + 1;
    }
    return pieces;
}

/// NAME[=VALUE]
struct KeyValue {
    explicit KeyValue(std::string_view text)
        : name(trimmed(text.substr(0, text.find('=')))),
          has_value(text.find('=') != std::string_view::npos),
          value(trimmed(text.substr(has_value ? text.find('=') + 1 : text.size()))) {}

    std::string_view name;
    bool has_value;
    std::string_view value;
};

/// Nothing unless the whole text is a number that fits.
template <typename Number = std::uint32_t>
std::optional<Number> whole_number(std::string_view text, int base = 10) {
    Number number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return number;
}

/// Whether they differ in no more than letter case, and `-` for `_`.
inline bool same(std::string_view one, std::string_view other) {
    const auto fold = [](char letter) {
        if (letter == '_') return '-';
        return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    };
    return std::ranges::equal(one, other, {}, fold, fold);
}

/// "a, b or c"
inline std::string one_of(const std::vector<std::string_view>& choices) {
    std::string text;
    for (const std::string_view& choice : choices) {
        if (!text.empty()) text += &choice == &choices.back() ? " or " : ", ";
        text += choice;
    }
    return text;
}

/// The entry of `table` that has this name, or null.
auto* find(std::string_view name, auto& table) {
    const auto found = std::ranges::find_if(table, [&](auto& one) { return same(one.name, name); });
    return found != table.end() ? &*found : nullptr;
}

/// Appends the names of the table's entries to `names`.
std::vector<std::string_view> names_in(const auto& table,
                                       std::vector<std::string_view> names = {}) {
    for (const auto& entry : table) names.push_back(entry.name);
    return names;
}

/// As find(), but throws an error that lists the choices, beginning with `others`.
const auto& choose(std::string_view name, const auto& table,
                   const std::vector<std::string_view>& others = {}) {
    if (const auto* entry = find(name, table)) return *entry;
    throw os::Error(EINVAL, "choose ", one_of(names_in(table, others)));
}

}  // namespace softhca::fabric::tokens
