#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

// Words as people type them. What is cut from a text still points into it, so that a complaint can
// show the place.
namespace softhca::device::words {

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

}  // namespace softhca::device::words
