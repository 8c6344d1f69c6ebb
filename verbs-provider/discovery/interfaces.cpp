#include "verbs-provider/discovery/interfaces.hpp"

#include <net/if.h>

#include <algorithm>
#include <filesystem>
#include <list>

#include "device/link/udp/sockets.hpp"

namespace softhca::provider {
namespace {

using transport::IpAddress;

std::string interface_in_sysfs(const fabric::DeviceView& view,
                               const fabric::DeviceView::Device& device) {
    std::error_code missing;
    const std::filesystem::directory_iterator entry(
        view.sysfs_root + "/class/infiniband/" + device.name + "/device/net", missing);
    return entry != end(entry) ? entry->path().filename() : "";
}

bool lists_address(const ifaddrs* list, const IpAddress& address) {
    for (; list != nullptr; list = list->ifa_next) {
        if (fabric::ip_of_interface(*list) == address) return true;
    }
    return false;
}

IpAddress netmask_of(const fabric::Adapter& adapter) {
    std::vector<std::uint8_t> mask(adapter.gids[1].raw().size());
    const std::size_t length = adapter.prefix_length != 0 ? adapter.prefix_length : mask.size() * 8;
    for (std::size_t bit = 0; bit < std::min(length, mask.size() * 8); ++bit) {
        mask[bit / 8] |= static_cast<std::uint8_t>(0x80 >> bit % 8);
    }
    return IpAddress::from(mask);
}

/// The list entry for a device whose address no interface of the machine has.
struct AddedEntry {
    AddedEntry(const fabric::Adapter& adapter, std::string interface)
        : name(std::move(interface)),
          address(adapter.gids[1], 0,
                  adapter.gids[1].is_link_local() ? if_nametoindex(name.c_str()) : 0),
          netmask(netmask_of(adapter), 0, 0) {}

    std::string name;
    device::SocketAddress address;
    device::SocketAddress netmask;
    /// It lacks IFF_RUNNING, so that programs which look for a TCP address skip it.
    ifaddrs entry{nullptr, name.data(), IFF_UP, &address.any, &netmask.any};
};

struct DeviceInterfaces {
    DeviceInterfaces(const fabric::DeviceView& view, const ifaddrs* machine) {
        for (const fabric::DeviceView::Device& device : view.devices) {
            const std::string name = interface_in_sysfs(view, device);
            if (name.empty()) continue;  // the fabric has been taken down
            names.push_back(name);
            if (lists_address(machine, device.adapter.gids[1])) continue;
            ifaddrs** link = added.empty() ? &first_added : &added.back().entry.ifa_next;
            *link = &added.emplace_back(device.adapter, name).entry;
        }
    }

    std::vector<std::string> names;
    std::list<AddedEntry> added;
    ifaddrs* first_added = nullptr;
};

}  // namespace

void add_devices_to(ifaddrs* list, const fabric::DeviceView& view) {
    // Never destroyed, since the program's lists point into it.
    static const auto& interfaces = *new DeviceInterfaces(view, list);
    ifaddrs* last = nullptr;
    for (ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
        // libfabric offers no connections on a loopback interface.
        if (std::ranges::count(interfaces.names, entry->ifa_name) != 0)
            entry->ifa_flags &= ~IFF_LOOPBACK;
        last = entry;
    }
    // Ours come last, since TCP programs take an interface's first address and cannot bind to ours.
    if (last != nullptr) last->ifa_next = interfaces.first_added;
}

}  // namespace softhca::provider
