#include "tools/compat/device.hpp"

#include <algorithm>
#include <fstream>
#include <span>

#include "os/error.hpp"
#include "tools/common/verbs.hpp"

namespace softhca::compat {

namespace fs = std::filesystem;

std::vector<Device> Device::all() {
    constexpr auto class_folder = "/sys/class/infiniband";
    // If the folder is missing, the shim has already printed the reason.
    if (!fs::exists(class_folder)) throw os::Error(ENODEV, "the devices are not available");

    std::vector<Device> devices;
    for (const fs::path& folder : fs::directory_iterator(class_folder)) {
        for (const fs::path& entry : fs::directory_iterator(folder / "device/infiniband_verbs")) {
            const std::string node = entry.filename();
            if (!exists(fs::path("/dev/infiniband") / node)) continue;
            devices.push_back(
                Device(folder, std::stoi(node.substr(node.find_first_of("0123456789")))));
        }
    }
    std::ranges::sort(devices, {}, &Device::index);
    return devices;
}

Device Device::named(std::string_view name) {
    std::string names;
    for (const Device& device : all()) {
        if (device.name() == name) return device;
        names += ' ' + device.name();
    }
    throw os::Error(ENODEV, "there is no device '", name, names.empty() ? "'" : "', only", names);
}

std::string Device::parent_name() const {
    return read_symlink(folder_ / "device").filename();
}

std::string Device::attribute(const std::string& file) const {
    std::string value;
    if (!std::getline(std::ifstream(folder_ / file), value)) {
        os::check(-1, "cannot read ", folder_ / file);
    }
    return value;
}

std::string Device::port_attribute(const std::string& file) const {
    return attribute(os::text("ports/", port, '/', file));
}

unsigned Device::port_number(const std::string& file) const {
    return static_cast<unsigned>(std::stoul(port_attribute(file), nullptr, 0));
}

std::string Device::state() const {
    const std::string numbered = port_attribute("state");
    return numbered.substr(numbered.find(' ') + 1);
}

std::optional<std::string> Device::netdev() const {
    if (is_infiniband()) return std::nullopt;
    return port_attribute("gid_attrs/ndevs/0");
}

std::vector<Device::Gid> Device::gids() const {
    const bool has_netdevs = !is_infiniband();
    std::vector<Gid> gids;
    for (unsigned i = 0; exists(folder_ / os::text("ports/", port, "/gids/", i)); ++i) {
        const auto entry_of = [&](const char* table) {
            return port_attribute(os::text(table, '/', i));
        };
        const std::string value = entry_of("gids");
        if (value.find_first_not_of("0:") == std::string::npos) continue;
        gids.push_back({i, value, entry_of("gid_attrs/types"),
                        has_netdevs ? entry_of("gid_attrs/ndevs") : ""});
    }
    return gids;
}

std::uint32_t Device::capabilities() const {
    int count = 0;
    const auto list = common::list_devices(&count);
    for (ibv_device* device : std::span(list.get(), count)) {
        if (device->name != name()) continue;
        const common::Owned<ibv_context> context(LAZY_VERB(ibv_open_device)(device),
                                                 LAZY_VERB(ibv_close_device));
        ibv_device_attr attributes{};
        if (context && LAZY_VERB(ibv_query_device)(context.get(), &attributes) == 0) {
            return attributes.device_cap_flags;
        }
    }
    throw os::Error(ENODEV, "libibverbs cannot ask ", name(), " for its capabilities");
}

}  // namespace softhca::compat
