#pragma once

#include <cstdint>
#include <iomanip>
#include <string>

#include "os/text.hpp"
#include "transport/wire/ip_address.hpp"
#include "transport/wire/layout.hpp"

// Values as the kernel formats them in sysfs.
namespace softhca::fabric {

inline std::string hex_digits(std::uint64_t value, int width) {
    return os::text(std::hex, std::setfill('0'), std::setw(width), value);
}

inline std::string guid_text(std::uint64_t guid) {
    std::string text = hex_digits(guid, 16);
    for (const std::size_t position : {12, 8, 4}) text.insert(position, 1, ':');
    return text;
}

inline std::string gid_text(const transport::IpAddress& gid) {
    using transport::layout::load;
    return guid_text(load<std::uint64_t>(&gid.bytes[0])) + ':' +
           guid_text(load<std::uint64_t>(&gid.bytes[8]));
}

}  // namespace softhca::fabric
