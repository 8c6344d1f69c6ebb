#include "tools/cli/map/event_printer.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <array>
#include <cstdio>
#include <ctime>

#include "fabric/telemetry/sysfs_text.hpp"
#include "os/error.hpp"
#include "tools/cli/base/snapshot.hpp"

namespace softhca::cli {
namespace {

std::string timestamp() {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    tm utc{};
    std::array<char, 32> text{};
    strftime(text.data(), text.size(), "%FT%T", gmtime_r(&now.tv_sec, &utc));
    return fmt::format("{}.{:03}Z", text.data(), now.tv_nsec / 1'000'000);
}

}  // namespace

void Journal::start(std::size_t adapters, std::size_t paths) const {
    write(fmt::format("watching {} and {}", counted(adapters, "adapter"), counted(paths, "path")),
          {{"event", "watching"}, {"adapters", adapters}, {"paths", paths}});
}

void Journal::adapter(const transport::IpAddress& address, std::uint64_t guid,
                      std::string_view event, std::string_view reason) const {
    write(os::text("adapter ", address, ' ', event, reason.empty() ? "" : ": ", reason),
          {{"event", event},
           {"adapter", os::text(address)},
           {"guid", guid != 0 ? Json(device::guid_text(guid)) : Json()},
           {"reason", reason.empty() ? Json() : Json(reason)}});
}

void Journal::path(const transport::IpAddress& from, const transport::IpAddress& to,
                   std::string_view event) const {
    write(os::text("path ", from, " -> ", to, ' ', event),
          {{"event", event}, {"from", os::text(from)}, {"to", os::text(to)}});
}

void Journal::write(const std::string& text, const Json& members) const {
    if (format_ == Format::json) {
        Json line{{"time", timestamp()}};
        line.update(members);
        fmt::print("{}\n", json_text(line));
    } else {
        fmt::print("{} {}\n", timestamp(), text);
    }
    os::check(std::fflush(stdout), "cannot write to standard output");
}

}  // namespace softhca::cli
