#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <vector>

#include "daemon/adapters/adapters.hpp"
#include "daemon/adapters/network_ports.hpp"
#include "daemon/cm/attribution.hpp"
#include "daemon/core/event_loop.hpp"
#include "daemon/delay_line.hpp"
#include "daemon/subnet/subnet.hpp"
#include "transport/cm/agent.hpp"

namespace softhca::fabric::cm {

/// Runs one protocol agent for each adapter, and carries their frames from QP 1 to QP 1, within
/// the fabric or through a port.
class Switchboard {
public:
    using Agent = transport::cm::Agent;
    /// May call the agent, but not run().
    using Listener = std::function<void(std::uint64_t guid, const transport::cm::Event&)>;

    Switchboard(EventLoop& loop, Ports& ports, const Subnet& subnet, Attribution& attribution,
                Listener listener);

    /// Gives the adapter an agent, unless it has one.
    void add(const device::Adapter& adapter);
    /// Drops the agents that have nothing left to do for adapters that nobody uses.
    void prune(const Adapters& fabric);
    /// Null if there is none. Call run() after using it.
    Agent* agent(std::uint64_t guid);
    bool is_beyond_port(std::uint64_t guid, const transport::IpAddress& address) const {
        return stations_.at(guid).adapter.is_beyond_port(address);
    }

    bool is_infiniband(std::uint64_t guid) const {
        return stations_.at(guid).adapter.is_infiniband();
    }

    /// Has the agent take leave of the peer. The end's frames remain its program's.
    void release(End end);

    /// Passes on frames and events until there are no more.
    void run();

private:
    struct Station {
        device::Adapter adapter;
        Agent agent;
    };
    struct Delivery {
        Station* station;
        Transit transit;
    };

    // All that knows how frames travel.
    void send(Station& from, transport::mad::Datagram datagram);
    void cross_tap(Station& station, Transit transit);
    void go_on(Station& station, Transit transit);
    void transmit(Station& from, Transit transit);
    void cross_switch(const Station& from, Transit transit);

    void collect(Station& station);
    void forget_released();
    void set_alarm(transport::Time deadline);

    EventLoop& loop_;
    Ports& ports_;
    const Subnet& subnet_;
    Attribution& attribution_;
    Listener listener_;
    std::map<std::uint64_t, Station> stations_;
    std::deque<Delivery> in_flight_;
    DelayLine<Delivery> held_;
    std::vector<End> released_;  ///< which are still attributed
    transport::Time alarm_ = transport::never;
    std::random_device random_;
};

}  // namespace softhca::fabric::cm
