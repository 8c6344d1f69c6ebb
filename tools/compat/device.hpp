#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace softhca::stand_ins {

/// A folder of /sys/class/infiniband, as the shim shows it. Each has one port.
class Device {
public:
    static constexpr unsigned port = 1;

    struct Gid {
        unsigned index;
        std::string value;
        std::string type;
        std::string netdev;  ///< empty on InfiniBand
    };

    /// In the order of their indices, without those that a fault has removed.
    static std::vector<Device> all();
    static Device named(std::string_view name);

    std::string name() const { return folder_.filename(); }
    unsigned index() const { return index_; }
    std::string parent_name() const;

    std::string attribute(const std::string& file) const;
    std::string port_attribute(const std::string& file) const;
    /// The number with which a port's attribute begins.
    unsigned port_number(const std::string& file) const;

    bool is_infiniband() const { return port_attribute("link_layer") == "InfiniBand"; }
    /// Such as ACTIVE or DOWN.
    std::string state() const;
    /// None on InfiniBand, where there is no IPoIB.
    std::optional<std::string> netdev() const;
    /// The entries that are in use.
    std::vector<Gid> gids() const;

    /// ibv_device_attr::device_cap_flags. sysfs lacks them, so this opens the device.
    std::uint32_t capabilities() const;

private:
    Device(std::filesystem::path folder, unsigned index)
        : folder_(std::move(folder)), index_(index) {}

    std::filesystem::path folder_;
    unsigned index_;
};

}  // namespace softhca::stand_ins
