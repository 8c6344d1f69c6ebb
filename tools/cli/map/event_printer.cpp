#include "tools/cli/map/event_printer.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cstdio>

#include "fabric/telemetry/sysfs_text.hpp"
#include "os/error.hpp"
#include "tools/cli/base/snapshot.hpp"

namespace softhca::cli {
namespace {

std::string timestamp() {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(now.tv_sec), now.tv_nsec / 1'000'000);
}

}  // namespace

void EventPrinter::start(std::size_t adapters, std::size_t paths) const {
    write(fmt::format("watching {} and {}", counted(adapters, "adapter"), counted(paths, "path")),
          {{"event", "watching"}, {"adapters", adapters}, {"paths", paths}});
}

void EventPrinter::adapter(const transport::IpAddress& address, std::uint64_t guid,
                           std::string_view event, std::string_view reason) const {
    write(os::text("adapter ", address, ' ', event, reason.empty() ? "" : ": ", reason),
          {{"event", event},
           {"adapter", os::text(address)},
           {"guid", guid != 0 ? Json(fabric::guid_text(guid)) : Json()},
           {"reason", reason.empty() ? Json() : Json(reason)}});
}

void EventPrinter::path(const transport::IpAddress& from, const transport::IpAddress& to,
                        std::string_view event) const {
    write(os::text("path ", from, " -> ", to, ' ', event),
          {{"event", event}, {"from", os::text(from)}, {"to", os::text(to)}});
}

void EventPrinter::write(const std::string& text, const Json& members) const {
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
