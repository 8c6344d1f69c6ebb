#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "fabric/telemetry/port_attributes.hpp"

// Programs that bypass libc read a tree's own files, so the daemon writes the present values there.
namespace softhca::fabric {

/// What the fabric's files say at one moment. A program's own faults are not among that.
class FabricState {
public:
    /// `folder` is the fabric's state folder.
    explicit FabricState(const os::Descriptor& folder);

    device::Counters counters_of(std::uint64_t guid) const;
    device::PortFacts status_of(const device::Adapter& adapter, std::string_view name) const;

private:
    transport::Time time_ = transport::Time::clock::now();
    std::map<std::uint64_t, device::Counters> counters_;
    std::vector<device::Rule> faults_;
    std::set<std::uint64_t> ports_down_;
    std::unique_ptr<const device::SubnetState> subnet_;
};

/// A tree that has been written.
class LiveTree {
public:
    /// The tree's file that tells any daemon which devices it shows, as a row of Records.
    static constexpr const char* index_name = "index";
    struct Record {
        device::FixedText<64> name;
        device::Adapter adapter;
    };

    /// Has no devices if the tree has no index.
    explicit LiveTree(std::filesystem::path root);

    /// Replaces each file whose value has changed. It touches none while the state stays the same.
    void show(const FabricState& state);

private:
    struct Device {
        Record record;
        std::optional<device::Counters> shown_counters;
        std::optional<device::PortFacts> shown_status;
    };

    void show_counters(Device& shown, const device::Counters& counters) const;
    void show_status(Device& shown, const device::PortFacts& status) const;
    void update(const Device& shown, const std::string& path, std::string_view content) const;

    std::filesystem::path root_;
    std::vector<Device> devices_;
};

}  // namespace softhca::fabric
