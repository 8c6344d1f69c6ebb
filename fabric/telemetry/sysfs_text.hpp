#pragma once

#include <cstdint>
#include <iomanip>
#include <string>

#include "os/text.hpp"
#include "transport/wire/ip_address.hpp"

// Values as the kernel spells them in sysfs.
namespace softhca::device {

inline std::string hex_digits(std::uint64_t value, int width) {
    return os::text(std::hex, std::setfill('0'), std::setw(width), value);
}

inline std::string guid_text(std::uint64_t guid) {
    std::string text = hex_digits(guid, 16);
    for (const std::size_t position : {12, 8, 4}) text.insert(position, 1, ':');
    return text;
}

inline std::string gid_text(const transport::IpAddress& gid) {
    std::array<std::uint64_t, 2> halves{};
    for (std::size_t i = 0; i < gid.bytes.size(); ++i) {
        halves[i / 8] = halves[i / 8] << 8 | gid.bytes[i];
    }
    return os::text(guid_text(halves[0]), ':', guid_text(halves[1]));
}

}  // namespace softhca::device
