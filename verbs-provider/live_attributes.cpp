#include "verbs-provider/live_attributes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <optional>

#include "device/client/fabric_folder.hpp"
#include "device/client/node_description.hpp"
#include "device/client/sysfs_text.hpp"
#include "device/counters/census.hpp"
#include "os/error.hpp"
#include "os/file_size.hpp"
#include "verbs-provider/live_names.hpp"

namespace softhca::provider {
namespace {

/// Nothing where the tree's own file is right.
using Content = std::optional<std::string>;

struct ShownDevice {
    device::Attachment& attachment;
    const device::View::Device& device;

    device::Condition condition() const { return attachment.condition_of(device); }
    os::Descriptor state_folder() const {
        return device::visit_state_folder(attachment.settings());
    }
};

template <auto text_of>
Content while_port_down(const ShownDevice& shown) {
    return shown.condition().is_port_down ? Content(text_of(false)) : std::nullopt;
}

Content changed_gid(const ShownDevice& shown) {
    const auto address = shown.condition().address;
    return address ? Content(device::gid_text(*address)) : std::nullopt;
}

struct LiveAttribute {
    std::string_view path;  ///< within the device's folder
    Content (*content)(const ShownDevice&);
};

/// The counters are live as well.
constexpr auto live_attributes = std::to_array<LiveAttribute>({
    {"ports/1/state", while_port_down<device::port_state_text>},
    {"ports/1/phys_state", while_port_down<device::physical_state_text>},
    {"ports/1/gids/1", changed_gid},
    {"ports/1/gids/2", changed_gid},
    {"ports/1/gids/3", changed_gid},
});
static_assert(std::ranges::all_of(live_attributes, has_live_name, &LiveAttribute::path),
              "add the file's name to live_names.hpp");

/// What a subnet manager has made of an InfiniBand port.
Content end_port_content(const device::EndPort& port, std::string_view path) {
    constexpr std::array states{"0: NOP", "1: DOWN", "2: INIT", "3: ARMED", "4: ACTIVE"};
    constexpr std::array physical_states{
        "0: <unknown>", "1: Sleep", "2: Polling", "3: Disabled", "4: PortConfigurationTraining",
        "5: LinkUp"};
    if (path == "node_desc") return std::string(port.description.view());
    if (path == "ports/1/state") return states.at(static_cast<std::size_t>(port.state));
    if (path == "ports/1/phys_state")
        return physical_states.at(static_cast<std::size_t>(port.physical_state));
    if (path == "ports/1/lid") return os::text(os::Hex{port.lid});
    if (path == "ports/1/lid_mask_count") return std::to_string(port.lmc);
    if (path == "ports/1/sm_lid") return os::text(os::Hex{port.sm_lid});
    if (path == "ports/1/sm_sl") return std::to_string(port.sm_sl);
    if (path == "ports/1/cap_mask") return "0x" + device::hex_digits(port.capabilities, 8);
    const std::size_t index =
        std::strtoul(std::string(path.substr(path.rfind('/') + 1)).c_str(), nullptr, 10);
    if (path.starts_with("ports/1/gids/")) return device::gid_text(port.gid(index));
    if (path.starts_with("ports/1/pkeys/"))
        return "0x" + device::hex_digits(port.pkeys.at(index), 4);
    return std::nullopt;
}

Content counter_content(const ShownDevice& shown, std::string_view path) {
    Content content;
    device::for_each_named_counter([&](const char* folder, const device::NamedCounter& counter) {
        if (!path.ends_with(counter.name)) return;
        if (path != os::text("ports/1/", folder, '/', counter.name)) return;
        content = std::to_string(counter.value_in(
            device::port_totals(shown.attachment.settings(), shown.device.adapter.guid)));
    });
    return content;
}

Content present_content(const ShownDevice& shown, std::string_view path) {
    if (Content content = counter_content(shown, path)) return content;
    const device::Adapter& adapter = shown.device.adapter;
    if (path == "node_desc") {
        if (const auto written = device::read_node_description(shown.state_folder(), adapter.guid))
            return std::string(written->view());
    }
    if (adapter.is_infiniband() && !(path.ends_with("state") && shown.condition().is_port_down)) {
        if (Content content = end_port_content(shown.attachment.end_port_of(adapter), path))
            return content;
    }
    const auto* attribute = std::ranges::find(live_attributes, path, &LiveAttribute::path);
    if (attribute != live_attributes.end()) return attribute->content(shown);
    return std::nullopt;
}

/// Cuts off all up to the end of `mark`. False if there is none.
bool skip_past(std::string_view& path, std::string_view mark) {
    const std::size_t place = path.find(mark);
    if (place != std::string_view::npos) path.remove_prefix(place + mark.size());
    return place != std::string_view::npos;
}

/// The descriptor keeps its number and its flag, so a stream on top of it notices nothing.
void redirect_descriptor(int descriptor, const os::Descriptor& file) {
    const bool closes_on_exec = (fcntl(descriptor, F_GETFD) & FD_CLOEXEC) != 0;
    os::check(dup3(file.get(), descriptor, closes_on_exec ? O_CLOEXEC : 0), "cannot open it");
}

void replace_content(int descriptor, std::string_view content) {
    constexpr auto what = "cannot make a file for its value";
    os::require_file_size(content.size(), what);
    const os::Descriptor file(
        os::check(memfd_create("softhca-attribute", MFD_CLOEXEC | MFD_ALLOW_SEALING), what));
    os::check(pwrite(file.get(), content.data(), content.size(), 0), what);
    fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK);
    fchmod(file.get(), 0444);
    redirect_descriptor(descriptor, file);
}

}  // namespace

void refresh_attribute(device::Attachment& attachment, int descriptor, std::string_view path) {
    // The way to the tree may have links in it, but the tree's own name stands for its content.
    const std::string_view root = attachment.view().sysfs_root;
    if (!skip_past(path, root.substr(root.rfind('/'))) || !skip_past(path, "/infiniband/")) return;
    const std::string_view name = path.substr(0, path.find('/'));
    const auto& devices = attachment.view().devices;
    const auto device = std::ranges::find(devices, name, &device::View::Device::name);
    if (device == devices.end() || !skip_past(path, "/")) return;
    const ShownDevice shown{attachment, *device};
    if ((fcntl(descriptor, F_GETFL) & (O_ACCMODE | O_PATH)) == O_RDONLY) {
        if (const Content content = present_content(shown, path))
            replace_content(descriptor, *content + '\n');
    } else if (path == "node_desc") {
        redirect_descriptor(
            descriptor, device::open_node_description(shown.state_folder(), device->adapter.guid));
    }
}

bool is_removed_node(device::Attachment& attachment, std::string_view node) {
    const auto& devices = attachment.view().devices;
    for (std::size_t i = 0; i < devices.size(); ++i) {
        if (node != "uverbs" + std::to_string(i)) continue;
        return attachment.condition_of(devices[i]).is_removed;
    }
    return false;
}

}  // namespace softhca::provider
