#include "dpdk/ethdev/settings.hpp"

#include <algorithm>

#include "os/error.hpp"
#include "transport/wire/frame.hpp"

namespace softhca::dpdk {
namespace {

std::optional<std::size_t> mtu_in(const Devargs& device) {
    if (!device.find("mtu")) return std::nullopt;
    return std::min(device.number("mtu", 0), transport::max_frame_size);
}

Vlan vlan_in(const Devargs& device) {
    const std::size_t id = device.number("vlan", 0);
    if (id > Vlan::last_id) {
        throw os::Error(EINVAL, "vlan= takes an ID from 1 to ", Vlan::last_id, ", not ", id);
    }
    return {static_cast<std::uint16_t>(id)};
}

bool poll_mode_in(const Devargs& device) {
    const std::string idle = device.find("idle").value_or("poll");
    if (idle != "poll" && idle != "sleep")
        throw os::Error(EINVAL, "idle= takes poll or sleep, not '", idle, "'");
    return idle == "poll";
}

std::optional<transport::IpAddress> gateway_in(const Devargs& device) {
    const auto text = device.find("gateway");
    if (!text) return std::nullopt;
    const auto gateway = transport::IpAddress::parse(*text);
    if (!gateway) throw os::Error(EINVAL, "gateway= takes an IP address, not '", *text, "'");
    return gateway;
}

}  // namespace

PortSettings::PortSettings(const device::PortOptions& options)
    : device(options.device),
      mtu(mtu_in(device)),
      vlan(vlan_in(device)),
      is_poll_mode(poll_mode_in(device)),
      routes(options.addresses.empty() ? transport::IpAddress{} : options.addresses.back(),
             options.prefix_length, gateway_in(device)) {
    for (const char* key : {"mtu", "vlan", "idle", "gateway"}) device.erase(key);
}

}  // namespace softhca::dpdk
