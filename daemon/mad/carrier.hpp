#pragma once

#include <functional>
#include <optional>

#include "daemon/adapters/network_ports.hpp"
#include "daemon/delay_line.hpp"
#include "daemon/subnet/subnet.hpp"
#include "daemon/tap.hpp"
#include "fabric/telemetry/counters.hpp"
#include "transport/mad/dispatcher.hpp"

namespace softhca::fabric::mad {

/// The faults and the capture of the program behind an agent.
struct Owner {
    std::optional<Program> general;
    std::optional<Program> subnet_management;  ///< only to capture: SMPs pass no faults
};

/// Carries MADs from port to port: through the subnet, within an Ethernet fabric, or over a link.
/// Ports are named by their GUIDs, the switch's too.
class Carrier {
public:
    using Address = transport::mad::Address;
    using MadBytes = transport::mad::MadBytes;

    /// Any of these may be called from within send().
    struct Ends {
        std::function<void(std::uint64_t guid, const Address& from, const MadBytes&)> receive;
        /// Null if no program would receive it.
        std::function<Owner*(std::uint64_t guid, const MadBytes&)> owner_of;
        std::function<void(std::uint64_t guid, device::Counter)> count_drop;
    };

    Carrier(EventLoop& loop, const Adapters& adapters, Ports& ports, Subnet& subnet,
            const os::Descriptor& folder, Ends ends);

    Tap& tap() { return tap_; }
    /// Lost if it leads nowhere. `owner` is null for one of the daemon's.
    void send(std::uint64_t guid, Owner* owner, const transport::mad::Parcel& parcel);

    /// Null for the switch, and for one that nobody uses.
    const device::Adapter* adapter_of(std::uint64_t guid) const;

private:
    using Datagram = transport::mad::Datagram;

    struct Held {
        std::uint64_t guid;
        Transit transit;
    };

    std::optional<Transit> address_on_subnet(std::uint64_t guid, const Address& to) const;
    std::optional<Transit> address_on_ethernet(const device::Adapter& from,
                                               const Address& to) const;
    const device::Adapter* neighbour_at(const device::Adapter& from,
                                        const transport::IpAddress& address) const;

    void take_frame(const device::Adapter& adapter, transport::Bytes bytes);
    void take_from_subnet(std::uint64_t guid, const Datagram& datagram);
    void cross_tap(std::uint64_t guid, Owner* owner, Transit transit);
    void go_on(std::uint64_t guid, Transit transit);
    void transmit(std::uint64_t guid, Transit transit);
    void arrive(std::uint64_t guid, const Datagram& datagram);

    const Adapters& adapters_;
    Ports& ports_;
    Subnet& subnet_;
    Tap tap_;
    Ends ends_;
    DelayLine<Held> held_;
};

}  // namespace softhca::fabric::mad
