#include "daemon/sysfs/live_tree.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "fabric/faults/fault_list.hpp"
#include "fabric/telemetry/counter_store.hpp"
#include "fabric/telemetry/outages.hpp"
#include "os/error.hpp"
#include "os/replace_file.hpp"

namespace softhca::fabric {
namespace {

constexpr int plain_reading = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

bool has_content(const std::filesystem::path& path, std::string_view content) {
    const os::Descriptor file(open(path.c_str(), plain_reading));
    std::array<char, 64> found{};
    const ssize_t size = read(file.get(), found.data(), found.size());
    return size >= 0 && std::string_view(found.data(), size) == content;
}

}  // namespace

FabricState::FabricState(const os::Descriptor& folder)
    : faults_(device::read_fault_list(folder)),
      ports_down_(device::ports_down(folder)),
      subnet_(device::read_subnet(folder)) {
    for (const device::PortRecord& port : device::Ledger::read(folder).ports())
        counters_[port.guid] += port.counters;
}

device::Counters FabricState::counters_of(std::uint64_t guid) const {
    const auto found = counters_.find(guid);
    return found != counters_.end() ? found->second : device::Counters();
}

device::PortFacts FabricState::status_of(const device::Adapter& adapter,
                                         std::string_view name) const {
    const device::EndPort* end_port = subnet_ ? subnet_->find(adapter.guid) : nullptr;
    return {.condition = condition_under(faults_, {&adapter, name}, time_),
            .is_link_down = adapter.has_port() && ports_down_.contains(adapter.guid),
            .end_port = end_port != nullptr ? *end_port : device::EndPort{.guid = adapter.guid}};
}

LiveTree::LiveTree(std::filesystem::path root) : root_(std::move(root)) {
    const int number = open((root_ / index_name).c_str(), plain_reading);
    if (number < 0 && errno == ENOENT) return;
    const os::Descriptor index(os::check(number, "cannot read the device's sysfs tree"));
    for (Record record; read(index.get(), &record, sizeof record) == sizeof record;)
        devices_.push_back({record});
}

void LiveTree::show(const FabricState& state) {
    for (Device& shown : devices_) {
        const auto& [name, adapter] = shown.record;
        show_counters(shown, state.counters_of(adapter.guid));
        show_status(shown, state.status_of(adapter, name.view()));
    }
}

void LiveTree::show_counters(Device& shown, const device::Counters& counters) const {
    if (shown.shown_counters && shown.shown_counters->values == counters.values) return;
    device::for_each_named_counter([&](const char* folder, const device::NamedCounter& counter) {
        update(shown, os::text(folder, '/', counter.name), counter_content(counter, counters));
    });
    shown.shown_counters = counters;
}

void LiveTree::show_status(Device& shown, const device::PortFacts& status) const {
    if (shown.shown_status == status) return;
    shown.shown_status.reset();  // in case only some files can be written
    for (const std::string& path : status_paths(shown.record.adapter)) {
        if (const auto content = status_content(shown.record.adapter, status, path))
            update(shown, path, *content);
    }
    shown.shown_status = status;
}

// The draft lies outside the port's folders, whose every file a reader may take for a counter.
void LiveTree::update(const Device& shown, const std::string& path,
                      std::string_view content) const {
    const std::string file =
        os::text("class/infiniband/", shown.record.name.view(), "/ports/1/", path);
    if (has_content(root_ / file, content)) return;
    const os::Descriptor root(os::check(open(root_.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC),
                                        "cannot open the device's sysfs tree"));
    os::replace_file(root, file, content, "draft", 0444);
}

}  // namespace softhca::fabric
