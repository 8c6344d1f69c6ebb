#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tools/cli/base/escape.hpp"
#include "tools/cli/command_line.hpp"
#include "transport/wire/ip_address.hpp"

namespace softhca::cli {

/// Prints a watcher's events, each at once and with the time.
class Journal {
public:
    explicit Journal(Format format) : format_(format) {}

    void start(std::size_t adapters, std::size_t paths) const;
    /// `guid` is 0 for a remote one.
    void adapter(const transport::IpAddress& address, std::uint64_t guid, std::string_view event,
                 std::string_view reason = {}) const;
    void path(const transport::IpAddress& from, const transport::IpAddress& to,
              std::string_view event) const;

private:
    void write(const std::string& text, const Json& members) const;

    Format format_;
};

}  // namespace softhca::cli
