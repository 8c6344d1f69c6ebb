#pragma once

#include <cstddef>
#include <optional>

#include "transport/wire/ip_address.hpp"

namespace softhca::device {

/// An address of this machine, and the index of the interface that has it.
struct LocalAddress {
    transport::IpAddress ip;
    unsigned interface = 0;
};

/// Throws os::Error if no interface has the address.
LocalAddress find_local_address(const transport::IpAddress& address);

struct InterfaceState {
    bool is_up = false;  ///< and has a carrier
    std::size_t mtu = 0;
};

/// Asks through any socket of the interface's network namespace. Empty if the interface has gone.
std::optional<InterfaceState> interface_state(const LocalAddress& local, int socket);

}  // namespace softhca::device
