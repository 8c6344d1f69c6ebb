#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tools/cli/base/escape.hpp"
#include "tools/cli/base/subcommands.hpp"
#include "transport/wire/ip_address.hpp"

namespace softhca::cli {

/// Prints the events of `softhca map --watch`, each with a timestamp, and flushes them.
class EventPrinter {
public:
    explicit EventPrinter(Format format) : format_(format) {}

    void start(std::size_t adapters, std::size_t paths) const;
    /// `guid` is 0 for an adapter that is not on this fabric.
    void adapter(const transport::IpAddress& address, std::uint64_t guid, std::string_view event,
                 std::string_view reason = {}) const;
    void path(const transport::IpAddress& from, const transport::IpAddress& to,
              std::string_view event) const;

private:
    void write(const std::string& text, const Json& members) const;

    Format format_;
};

}  // namespace softhca::cli
