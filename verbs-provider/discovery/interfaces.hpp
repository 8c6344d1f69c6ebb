#pragma once

#include <ifaddrs.h>
#include <netinet/in.h>

#include <list>
#include <string>
#include <vector>

#include "fabric/ipc/device_view.hpp"

namespace softhca::provider {

/// Makes what getifaddrs says agree with the devices' GID tables and sysfs.
class Interfaces {
public:
    /// `machine` is a list as libc gives it.
    Interfaces(const device::View& view, const ifaddrs* machine);
    Interfaces(const Interfaces&) = delete;

    /// The list then ends in entries of this object's. That is safe, since freeifaddrs frees one
    /// block and follows no links.
    void amend(ifaddrs* list);

private:
    /// The entry for a device's address that no interface has.
    struct Addition {
        ifaddrs entry{};
        std::string name;
        sockaddr_in6 address{};
        sockaddr_in6 netmask{};
    };

    void add(const device::Adapter& adapter, const std::string& interface);

    std::vector<std::string> names_;
    std::list<Addition> additions_;
};

}  // namespace softhca::provider
