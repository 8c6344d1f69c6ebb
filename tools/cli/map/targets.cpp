
#include <charconv>

#include "os/error.hpp"
#include "tools/cli/base/escape.hpp"
#include "tools/cli/map/paths.hpp"

namespace softhca::cli {
namespace {

constexpr std::size_t max_host_bits = 10;

/// Parses the LEN of the prefix `text`, and returns the number of host bits.
std::size_t host_bits_of(std::string_view length, std::size_t address_bits,
                         const std::string& text) {
    std::size_t bits = 0;
    const auto [end, error] = std::from_chars(length.begin(), length.end(), bits);
    if (error != std::errc() || end != length.end() || bits > address_bits) {
        throw os::Error(EINVAL, "'", printable(text), "' needs a prefix length from ",
                        address_bits - max_host_bits, " to ", address_bits);
    }
    if (address_bits - bits > max_host_bits) {
        throw os::Error(E2BIG, text, " has more than ", 1U << max_host_bits,
                        " addresses: give a prefix of /", address_bits - max_host_bits,
                        " or longer");
    }
    return address_bits - bits;
}

}  // namespace

Target Target::parse(const std::string& text) {
    const std::size_t slash = text.find('/');
    const auto base = transport::IpAddress::parse(text.substr(0, slash));
    if (!base) {
        throw os::Error(EINVAL, "'", printable(text),
                        "' is no IP address: write one like 192.0.2.7, or 192.0.2.0/24");
    }
    const std::size_t host_bits =
        slash == std::string::npos
            ? 0
            : host_bits_of(std::string_view(text).substr(slash + 1), base->raw().size() * 8, text);
    if (base->is_multicast() || base->is_unspecified()) {
        throw os::Error(EINVAL, text, " cannot be an adapter's address: give a unicast one");
    }

    const unsigned count = 1U << host_bits;
    const unsigned first = (base->bytes[14] * 256U + base->bytes[15]) & ~(count - 1);
    // The ends of an IPv4 prefix are its network and its broadcast address.
    const unsigned margin = base->is_v4() && host_bits > 1 ? 1 : 0;
    Target target{text};
    for (unsigned host = first + margin; host < first + count - margin; ++host) {
        transport::IpAddress& address = target.addresses.emplace_back(*base);
        address.bytes[14] = static_cast<std::uint8_t>(host >> 8);
        address.bytes[15] = static_cast<std::uint8_t>(host);
    }
    return target;
}

}  // namespace softhca::cli
