#pragma once

#include "daemon/cm/address_resolver.hpp"
#include "daemon/cm/attribution.hpp"

namespace softhca::daemon::cm {

/// A process that uses rdma_cm. Its maps are keyed by the serial numbers of its rdma_cm ids.
struct Client {
    int connection;
    std::uint64_t process;  ///< a random number, which stays the same under a new daemon
    AddressResolver resolver;
    std::shared_ptr<ProgramFilter> program;
    std::map<fabric::cm::Serial, ConnectionEnd> ends;
    std::map<fabric::cm::Serial, fabric::cm::ConnectRequest> unanswered_requests;
    /// The ports that its parent has bound, and that it inherits when the parent exits.
    std::map<fabric::cm::Serial, fabric::cm::Rebind> inherited_ports;
};

using Clients = std::map<int, Client>;  ///< by connection

}  // namespace softhca::daemon::cm
