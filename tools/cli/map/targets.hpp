#pragma once

#include <string>
#include <vector>

#include "transport/wire/ip_address.hpp"

namespace softhca::cli {

/// An address or a prefix that the user wants probed.
struct Target {
    std::string text;  ///< as typed
    std::vector<transport::IpAddress> addresses;

    /// Throws an os::Error that says what to write instead.
    static Target parse(const std::string& text);
};

}  // namespace softhca::cli
