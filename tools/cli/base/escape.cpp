#include "tools/cli/base/escape.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <array>
#include <bit>
#include <clocale>
#include <cwchar>
#include <vector>

namespace softhca::cli {
namespace {

struct Character {
    std::string_view bytes;
    std::uint32_t code = 0;
    bool is_valid = false;  ///< if false, `bytes` is one byte, and `code` is its value

    /// Control characters here include Unicode's line separators and direction overrides.
    bool is_control() const {
        return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
               (code >= 0x2066 && code <= 0x2069) || code == 0xfffe || code == 0xffff;
    }
};

Character first_character(std::string_view text) {
    const auto lead = static_cast<std::uint8_t>(text[0]);
    const Character alone{text.substr(0, 1), lead, lead < 0x80};
    const auto size = static_cast<std::size_t>(std::countl_one(lead));
    if (size < 2 || size > 4 || size > text.size()) return alone;

    std::uint32_t code = lead & (0x7fU >> size);
    for (const char next : text.substr(1, size - 1)) {
        if ((next & 0xc0) != 0x80) return alone;
        code = code << 6 | (next & 0x3fU);
    }
    constexpr std::array least{0x80U, 0x800U, 0x10000U};
    const bool is_surrogate = code >= 0xd800 && code < 0xe000;
    if (code < least[size - 2] || code > 0x10ffff || is_surrogate) return alone;
    return {text.substr(0, size), code, true};
}

std::vector<Character> characters_of(std::string_view text) {
    std::vector<Character> characters;
    for (; !text.empty(); text.remove_prefix(characters.back().bytes.size())) {
        characters.push_back(first_character(text));
    }
    return characters;
}

std::size_t width_of(const Character& character) {
    if (character.code < 0x80) return 1;
    static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    const locale_t own = uselocale(utf8);
    const int width = wcwidth(static_cast<wchar_t>(character.code));
    uselocale(own);
    return width < 0 ? 1 : static_cast<std::size_t>(width);
}

}  // namespace

std::string printable(std::string_view bytes) {
    std::string text;
    for (const Character& character : characters_of(bytes)) {
        if (character.code == '\\') {
            text += "\\\\";
        } else if (character.code == '\n') {
            text += "\\n";
        } else if (character.is_valid && !character.is_control()) {
            text += character.bytes;
        } else if (character.bytes.size() == 1) {
            text += fmt::format("\\x{:02x}", character.code);
        } else {
            text += fmt::format("\\u{:04x}", character.code);
        }
    }
    return text;
}

std::string json_text(const Json& value, int indent) {
    const std::string dumped = value.dump(indent, ' ', false, Json::error_handler_t::replace);
    std::string text;
    for (const Character& character : characters_of(dumped)) {
        // The library escapes only the controls below 0x20.
        if (character.code >= 0x7f && character.is_control()) {
            text += fmt::format("\\u{:04x}", character.code);
        } else {
            text += character.bytes;
        }
    }
    return text;
}

std::string prometheus_quoted(std::string_view bytes) {
    std::string text = "\"";
    for (const Character& character : characters_of(bytes)) {
        if (character.code == '"') {
            text += "\\\"";
        } else if (character.code == '\\' || character.code == '\n') {
            text += printable(character.bytes);
        } else if (character.is_valid && !character.is_control()) {
            text += character.bytes;
        } else {
            text += '\\' + printable(character.bytes);  // the format has no escape for these
        }
    }
    return text + '"';
}

std::string dot_escaped(std::string_view bytes) {
    // Graphviz expands entities, even in a plain label.
    return boost::replace_all_copy(backslashed(printable(bytes), R"("\)"), "&", "&amp;");
}

std::string xml_escaped(std::string_view bytes) {
    std::string text;
    for (const Character& character : characters_of(bytes)) {
        if (character.bytes.find_first_of("&<>\"\t\n\r") == 0) {
            text += fmt::format("&#{};", character.code);
        } else if (character.is_valid && !character.is_control()) {
            text += character.bytes;
        } else {
            text += printable(character.bytes);
        }
    }
    return text;
}

std::string shell_quoted(std::string_view text) {
    return "'" + boost::replace_all_copy(std::string(text), "'", R"('\'')") + "'";
}

std::string backslashed(std::string_view text, std::string_view special) {
    std::string escaped;
    for (const char byte : text) {
        if (special.find(byte) != std::string_view::npos) escaped += '\\';
        escaped += byte;
    }
    return escaped;
}

std::size_t columns_of(std::string_view text) {
    std::size_t columns = 0;
    for (const Character& character : characters_of(text)) columns += width_of(character);
    return columns;
}

std::string fitted(std::string_view text, std::size_t columns) {
    if (const std::size_t width = columns_of(text); width <= columns) {
        return std::string(text).append(columns - width, ' ');
    }
    if (columns == 0) return {};
    std::string start;
    for (const Character& character : characters_of(text)) {
        if (width_of(character) >= columns) break;
        columns -= width_of(character);
        start += character.bytes;
    }
    return start.append("…").append(columns - 1, ' ');
}

}  // namespace softhca::cli
