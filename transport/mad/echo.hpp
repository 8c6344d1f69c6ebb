#pragma once

#include <optional>
#include <string>
#include <vector>

#include "transport/mad/message.hpp"

// softhca's own vendor class, in which an adapter reports its identity.
namespace softhca::transport::mad::echo {

inline constexpr Class management_class = Class::last_with_oui;
/// Locally administered, so that it is no vendor's.
inline constexpr std::uint32_t oui = 0x027368;
inline constexpr std::uint16_t identity_attribute = 0x0010;

/// The registration of an agent that only sends requests.
inline constexpr Registration client{.oui = oui, .management_class = management_class};

struct Identity {
    std::uint64_t guid = 0;
    IpAddress address;
    std::string description;  ///< any bytes, 64 at most
};

std::vector<std::uint8_t> request(std::uint32_t transaction);
MadBytes answer(Bytes request, const Identity& identity);
/// Empty unless it is a successful answer.
std::optional<Identity> identity_in(Bytes response);

}  // namespace softhca::transport::mad::echo
