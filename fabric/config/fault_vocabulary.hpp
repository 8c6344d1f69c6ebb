#pragma once

#include <string>
#include <string_view>

#include "fabric/config/fault.hpp"
#include "transport/wire/opcode.hpp"

// The values in a fault spec that are not quantities. Each read_ function throws an os::Error that
// lists the choices, and each spell_ function returns the canonical spelling.
namespace softhca::fabric {

/// A name that a user can write, and what it stands for.
template <typename Meaning>
struct Term {
    std::string_view name;
    Meaning meaning;
};

/// Opcodes or groups of them, joined by `+` or `|`, as bits of Fault::Selector::opcodes.
std::uint32_t read_opcodes(std::string_view text);
std::string spell_opcodes(std::uint32_t opcodes);
/// The group, such as `send` or `read-response`, that has this opcode.
std::string_view group_of(transport::Opcode opcode);

int read_errno(std::string_view text);
std::string spell_errno(int error);

/// The index of a type in transport::cm::Message.
std::size_t read_message(std::string_view text);
std::string_view spell_message(std::size_t index);

/// One of the calls in fault_calls.hpp, given its name or that of another form of it.
std::string_view read_call(std::string_view text);

std::uint32_t read_site(std::string_view text);
std::string spell_site(std::uint32_t site);

ProcessName read_process(std::string_view text);

transport::IpAddress read_host(std::string_view text);
Fault::Network read_network(std::string_view text);
std::string spell_network(const Fault::Network& network);

}  // namespace softhca::fabric
