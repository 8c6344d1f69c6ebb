#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

// A process's name or a node's description may hold any bytes. What these return is valid UTF-8,
// and holds nothing that a terminal, or the format's reader, would obey.
namespace softhca::cli {

using Json = nlohmann::ordered_json;

/// For people: controls and stray bytes are spelled as in C, and so is the backslash.
std::string printable(std::string_view bytes);

/// Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& value, int indent = -1);

/// A label's value, with its quotes.
std::string prometheus_quoted(std::string_view bytes);

/// For use between the quotes of a Graphviz label.
std::string dot_escaped(std::string_view bytes);

/// For our own text in a script: with a backslash before each of the `special` bytes.
std::string backslashed(std::string_view text, std::string_view special);

/// Printable text in exactly so many columns of a terminal: padded, or cut with an ellipsis.
std::string fitted(std::string_view text, std::size_t columns);
std::size_t columns_of(std::string_view text);

}  // namespace softhca::cli
