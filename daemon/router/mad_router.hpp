#pragma once

#include "daemon/router/mad_filter.hpp"
#include "fabric/faults/delay_line.hpp"

namespace softhca::daemon {

/// Moves MADs from port to port: through the InfiniBand subnet, between the adapters of an Ethernet
/// fabric, or through a network port. Faults and captures apply as a MAD leaves a port, and again
/// as it arrives. A GUID names each port, also that of the switch.
///
/// The connection manager and the MAD layer each have an instance, since a fault that delays the
/// frames of one must not hold up those of the other.
class MadRouter {
public:
    /// The router's user. Any of these functions may be called from within route().
    class Endpoint {
    public:
        virtual ~Endpoint() = default;
        /// Searches the adapters for which the endpoint sends and receives.
        virtual const fabric::Adapter* find_adapter(const Adapters::Predicate& matches) const = 0;
        /// The filter of the program that sends or receives the frame, or null if there is none.
        virtual ProgramFilter* program_of(const fabric::Adapter& adapter, MadFrame& frame) = 0;
        virtual void receive(std::uint64_t guid, const Datagram& datagram) = 0;
        /// Gets an Ethernet frame whose destination address no adapter has.
        virtual void undeliverable(const fabric::Adapter& /*sender*/, MadFrame& /*frame*/) {}
    };

    /// `type` is what a fault's selectors see as the QP type of the frames.
    MadRouter(const SharedState& shared, fabric::QpType type, Endpoint& endpoint)
        : shared_(shared), endpoint_(endpoint), filter_(shared, type) {}

    /// Takes a frame that leaves or reaches the port, as its `direction` says.
    void route(std::uint64_t guid, MadFrame frame);

    MadFilter& filter() { return filter_; }
    bool has_delayed_frames() const { return !delayed_.empty(); }
    /// Null for the switch, and for an adapter that the endpoint does not have.
    const fabric::Adapter* adapter_of(std::uint64_t guid) const;
    void count_drop(std::uint64_t guid, fabric::Counter reason) const;

private:
    void release_delayed();
    /// The step after the filter.
    void forward(std::uint64_t guid, MadFrame frame);
    void send_on_subnet(std::uint64_t guid, MadFrame frame);
    void send_on_ethernet(const fabric::Adapter& from, MadFrame frame);

    const SharedState& shared_;
    Endpoint& endpoint_;
    MadFilter filter_;
    fabric::DelayLine<std::pair<std::uint64_t, MadFrame>, 65536> delayed_;
    Timer delay_timer_{shared_.loop, [this] { release_delayed(); }};
};

}  // namespace softhca::daemon
