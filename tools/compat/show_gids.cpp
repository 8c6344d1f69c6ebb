#include <arpa/inet.h>

#include <cstdio>

#include "os/error.hpp"
#include "tools/compat/device.hpp"
#include "tools/compat/tools.hpp"

namespace softhca::compat {
namespace {

/// Returns the IPv4 column, which is two tab stops wide. The caller adds the final tab.
std::string ipv4_column(const std::string& gid) {
    in6_addr address{};
    if (inet_pton(AF_INET6, gid.c_str(), &address) != 1 || !IN6_IS_ADDR_V4MAPPED(&address)) {
        return "\t";
    }
    return os::text(inet_ntoa({address.s6_addr32[3]}), "  ");
}

}  // namespace

void show_gids(Arguments arguments) {
    constexpr auto usage = "Usage: show_gids [--slim] [DEV | --dev=DEV]...";
    std::vector<Device> devices;
    for (const std::string_view word : arguments.subspan(1)) {
        if (word == "-h" || word == "--help") {
            std::puts(usage);
            return;
        }
        // Accepted and ignored: in the original, it only skips empty entries to save time.
        if (word == "--slim") continue;
        const std::string_view name =
            word.starts_with("--dev=") ? word.substr(word.find('=') + 1) : word;
        if (name.starts_with('-')) throw os::Error(EINVAL, "unknown option '", word, "'\n", usage);
        devices.push_back(Device::named(name));
    }
    if (devices.empty()) devices = Device::all();

    std::puts("DEV\tPORT\tINDEX\tGID\t\t\t\t\tIPv4  \t\tVER\tDEV");
    std::puts("---\t----\t-----\t---\t\t\t\t\t------------  \t---\t---");
    unsigned count = 0;
    for (const Device& device : devices) {
        for (const auto& [index, value, type, netdev] : device.gids()) {
            const std::string version = type.substr(type.rfind(' ') + 1);
            std::printf("%s\t%u\t%u\t%s\t%s\t%s\t%s\n", device.name().c_str(), Device::port, index,
                        value.c_str(), ipv4_column(value).c_str(), version.c_str(), netdev.c_str());
            ++count;
        }
    }
    std::printf("n_gids_found=%u\n", count);
}

}  // namespace softhca::compat
