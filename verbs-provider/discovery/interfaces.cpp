#include "verbs-provider/discovery/interfaces.hpp"

#include <net/if.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

namespace softhca::provider {
namespace {

using transport::IpAddress;

std::string interface_in_sysfs(const device::View& view, const device::View::Device& device) {
    std::error_code missing;
    const std::filesystem::directory_iterator entry(
        view.sysfs_root + "/class/infiniband/" + device.name + "/device/net", missing);
    return entry != end(entry) ? entry->path().filename() : "";
}

bool lists_address(const ifaddrs* list, const IpAddress& address) {
    for (; list != nullptr; list = list->ifa_next) {
        if (device::ip_of_interface(*list) == address) return true;
    }
    return false;
}

/// Of either family, in the room of the larger.
sockaddr_in6 as_socket_address(std::span<const std::uint8_t> raw) {
    sockaddr_in6 v6{.sin6_family = AF_INET6};
    sockaddr_in v4{.sin_family = AF_INET};
    if (raw.size() == sizeof v4.sin_addr) {
        std::memcpy(&v4.sin_addr, raw.data(), raw.size());
        std::memcpy(&v6, &v4, sizeof v4);
    } else {
        std::ranges::copy(raw, v6.sin6_addr.s6_addr);
    }
    return v6;
}

sockaddr_in6 netmask_of(const device::Adapter& adapter) {
    std::vector<std::uint8_t> mask(adapter.gids[1].raw().size());
    const std::size_t length = adapter.prefix_length != 0 ? adapter.prefix_length : mask.size() * 8;
    for (std::size_t bit = 0; bit < std::min(length, mask.size() * 8); ++bit) {
        mask[bit / 8] |= static_cast<std::uint8_t>(0x80 >> bit % 8);
    }
    return as_socket_address(mask);
}

}  // namespace

Interfaces::Interfaces(const device::View& view, const ifaddrs* machine) {
    for (const device::View::Device& device : view.devices) {
        const std::string name = interface_in_sysfs(view, device);
        if (name.empty()) continue;  // the fabric has been taken down
        names_.push_back(name);
        if (!lists_address(machine, device.adapter.gids[1])) add(device.adapter, name);
    }
}

void Interfaces::add(const device::Adapter& adapter, const std::string& interface) {
    ifaddrs* previous = additions_.empty() ? nullptr : &additions_.back().entry;
    Addition& added = additions_.emplace_back();
    added.name = interface;
    added.address = as_socket_address(adapter.gids[1].raw());
    if (adapter.gids[1].is_link_local())
        added.address.sin6_scope_id = if_nametoindex(interface.c_str());
    added.netmask = netmask_of(adapter);
    // Not IFF_RUNNING, so that those who seek an address for TCP pass it by.
    added.entry = {.ifa_name = added.name.data(),
                   .ifa_flags = IFF_UP,
                   .ifa_addr = reinterpret_cast<sockaddr*>(&added.address),
                   .ifa_netmask = reinterpret_cast<sockaddr*>(&added.netmask)};
    if (previous != nullptr) previous->ifa_next = &added.entry;
}

// Additions come last: TCP users take an interface's first address, and could not bind to these.
void Interfaces::amend(ifaddrs* list) {
    ifaddrs* last = nullptr;
    for (ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
        // libfabric offers no connections on a loopback interface.
        if (std::ranges::count(names_, entry->ifa_name) != 0) entry->ifa_flags &= ~IFF_LOOPBACK;
        last = entry;
    }
    if (last != nullptr && !additions_.empty()) last->ifa_next = &additions_.front().entry;
}

}  // namespace softhca::provider
