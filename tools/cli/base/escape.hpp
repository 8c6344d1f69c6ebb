#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

// A process's name or a node's description may hold any bytes. These functions return valid UTF-8,
// with nothing in it that a terminal or the format's parser would interpret.
namespace softhca::cli {

using Json = nlohmann::ordered_json;

/// Returns a JSON array of `convert(item)` for each item.
template <typename Array = Json>
Array array_of(const auto& items, const auto& convert) {
    Array array = Array::array();
    for (const auto& item : items) array.push_back(convert(item));
    return array;
}

/// Escapes control characters, invalid bytes and backslashes as C does, for display.
std::string printable(std::string_view bytes);

/// Serialises JSON. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& value, int indent = -1);

/// Quotes the value of a Prometheus label.
std::string prometheus_quoted(std::string_view bytes);

/// Escapes text for use between the quotes of a Graphviz label.
std::string dot_escaped(std::string_view bytes);

/// Escapes text for XML, as an element's content or between double quotes. What XML cannot hold is
/// shown as by printable().
std::string xml_escaped(std::string_view bytes);

/// Quotes the text as one word for a POSIX shell.
std::string shell_quoted(std::string_view text);

/// Puts a backslash before each of the `special` bytes. It does not escape control characters.
std::string backslashed(std::string_view text, std::string_view special);

/// Pads printable text, or cuts it with an ellipsis, so that it fills exactly `columns` of a
/// terminal.
std::string fitted(std::string_view text, std::size_t columns);
std::size_t columns_of(std::string_view text);

}  // namespace softhca::cli
