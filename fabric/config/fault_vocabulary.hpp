#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "fabric/config/fault.hpp"

// The values of a spec that are not quantities. A reader throws an os::Error that lists the
// choices. A speller gives the one spelling that stands for all.
namespace softhca::device {

QpType read_qp_type(std::string_view text);
std::string spell_qp_type(QpType type);

/// Nothing for both.
std::optional<Direction> read_direction(std::string_view text);
std::string spell_direction(std::optional<Direction> direction);

/// One opcode or a group of them, as bits of Fault::Selector::opcodes.
std::uint32_t read_opcodes(std::string_view text);
std::string spell_opcodes(std::uint32_t opcodes);

int read_errno(std::string_view text);
std::string spell_errno(int error);

/// One of `failable_verbs`.
std::string_view read_verb(std::string_view text);

transport::IpAddress read_host(std::string_view text);
Fault::Network read_network(std::string_view text);
std::string spell_network(const Fault::Network& network);

}  // namespace softhca::device
