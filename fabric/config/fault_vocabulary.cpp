#include "fabric/config/fault_vocabulary.hpp"

#include <cstring>

#include "fabric/config/quantity.hpp"
#include "fabric/config/tokens.hpp"
#include "transport/wire/opcode.hpp"

namespace softhca::device {
namespace {

using transport::IpAddress;

template <typename Meaning>
struct Term {
    std::string_view name;
    Meaning meaning;
};

auto meaning_of(std::string_view word, const auto& terms) {
    std::vector<std::string_view> names;
    for (const auto& term : terms) {
        if (words::same(word, term.name)) return term.meaning;
        names.push_back(term.name);
    }
    throw os::Error(EINVAL, "choose ", words::one_of(names));
}

std::string first_name_of(const auto& meaning, const auto& terms) {
    const auto means_it = [&](const auto& term) { return term.meaning == meaning; };
    return std::string(std::ranges::find_if(terms, means_it)->name);
}

constexpr auto qp_type_terms = std::to_array<Term<QpType>>({
    {"rc", QpType::rc},
    {"uc", QpType::uc},
    {"ud", QpType::ud},
    {"xrc", QpType::xrc},
    {"cm", QpType::cm},
});

constexpr auto direction_terms = std::to_array<Term<std::optional<Direction>>>({
    {"out", Direction::out},
    {"in", Direction::in},
    {"both", std::nullopt},
    {"tx", Direction::out},
    {"rx", Direction::in},
});

/// The groups come first, so that a set is spelled with them where it can be.
constexpr auto opcode_terms = [] {
    using namespace transport::opcodes;
    const auto bits = [](auto members) {
        std::uint32_t set = 0;
        for (unsigned bit = 0; bit < 32; ++bit) {
            if (transport::Opcodes(members).contains(transport::Opcode(bit))) set |= 1U << bit;
        }
        return set;
    };
    return std::to_array<Term<std::uint32_t>>({
        {"send", bits(sends)},
        {"write", bits(writes)},
        {"read", bits(read_request)},
        {"read-response", bits(read_responses)},
        {"atomic", bits(atomics)},
        {"ack", bits(acknowledge)},
        {"nak", Fault::Selector::nak},
        {"send-first", bits(send_first)},
        {"send-middle", bits(send_middle)},
        {"send-last", bits(send_last)},
        {"send-last-immediate", bits(send_last_immediate)},
        {"send-last-invalidate", bits(send_last_invalidate)},
        {"send-only", bits(send_only)},
        {"send-only-immediate", bits(send_only_immediate)},
        {"send-only-invalidate", bits(send_only_invalidate)},
        {"write-first", bits(write_first)},
        {"write-middle", bits(write_middle)},
        {"write-last", bits(write_last)},
        {"write-last-immediate", bits(write_last_immediate)},
        {"write-only", bits(write_only)},
        {"write-only-immediate", bits(write_only_immediate)},
        {"read-request", bits(read_request)},
        {"read-response-first", bits(read_response_first)},
        {"read-response-middle", bits(read_response_middle)},
        {"read-response-last", bits(read_response_last)},
        {"read-response-only", bits(read_response_only)},
        {"compare-swap", bits(compare_swap)},
        {"fetch-add", bits(fetch_add)},
        {"atomic-ack", bits(atomic_acknowledge)},
        {"acknowledge", bits(acknowledge)},
        {"atomic-acknowledge", bits(atomic_acknowledge)},
    });
}();

}  // namespace

QpType read_qp_type(std::string_view text) {
    return meaning_of(text, qp_type_terms);
}

std::string spell_qp_type(QpType type) {
    return first_name_of(type, qp_type_terms);
}

std::optional<Direction> read_direction(std::string_view text) {
    return meaning_of(text, direction_terms);
}

std::string spell_direction(std::optional<Direction> direction) {
    return first_name_of(direction, direction_terms);
}

std::uint32_t read_opcodes(std::string_view text) {
    return meaning_of(text, opcode_terms);
}

std::string spell_opcodes(std::uint32_t opcodes) {
    std::string text;
    for (const auto& [name, members] : opcode_terms) {
        if ((opcodes & members) != members) continue;
        text.append(text.empty() ? "" : "+").append(name);
        opcodes &= ~members;
    }
    return text;
}

int read_errno(std::string_view text) {
    // The C library knows these two by other names.
    if (words::same(text, "ENOTSUP")) return ENOTSUP;
    if (words::same(text, "EWOULDBLOCK")) return EWOULDBLOCK;
    for (int error = 1; error <= EHWPOISON; ++error) {
        if (words::same(text, spell_errno(error)) || text == std::to_string(error)) return error;
    }
    throw os::Error(EINVAL, "give the name or number of an errno, such as ENOMEM, EINVAL or 5");
}

std::string spell_errno(int error) {
    const char* name = strerrorname_np(error);
    return name != nullptr ? name : std::to_string(error);
}

std::string_view read_verb(std::string_view text) {
    constexpr std::string_view prefix = "ibv_";
    if (words::same(text.substr(0, prefix.size()), prefix)) text.remove_prefix(prefix.size());
    for (const std::string_view verb : failable_verbs) {
        if (words::same(text, verb.substr(prefix.size()))) return verb;
    }
    throw os::Error(EINVAL, "choose ",
                    words::one_of({failable_verbs.begin(), failable_verbs.end()}));
}

IpAddress read_host(std::string_view text) {
    const auto address = IpAddress::parse(text);
    if (address && !address->is_unspecified() && !address->is_multicast()) return *address;
    throw os::Error(EINVAL, "give the IPv4 or IPv6 address of a single host, such as 127.0.0.2");
}

Fault::Network read_network(std::string_view text) {
    const std::vector<std::string_view> parts = words::split(text, "/");
    const auto address = IpAddress::parse(parts[0]);
    if (!address || parts.size() > 2) {
        throw os::Error(EINVAL,
                        "give an address or a network, such as 127.0.0.2 or 198.51.100.0/24");
    }
    Fault::Network network{*address};
    if (parts.size() == 1) return network;
    const std::size_t bits = address->raw().size() * 8;
    network.prefix_length = static_cast<unsigned>(128 - bits + read_count(parts[1], 0, bits));
    for (unsigned bit = network.prefix_length; bit < 128; ++bit) {
        network.address.bytes[bit / 8] &= static_cast<std::uint8_t>(~(0x80U >> bit % 8));
    }
    return network;
}

std::string spell_network(const Fault::Network& network) {
    const std::size_t host_bits = 128 - network.prefix_length;
    if (host_bits == 0) return os::text(network.address);
    return os::text(network.address, '/', network.address.raw().size() * 8 - host_bits);
}

}  // namespace softhca::device
