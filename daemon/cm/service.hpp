#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "daemon/cm/address_resolver.hpp"
#include "daemon/cm/bind_table.hpp"
#include "daemon/cm/reconnect_grace.hpp"
#include "daemon/cm/switchboard.hpp"
#include "daemon/core/server.hpp"

namespace softhca::fabric::cm {

/// The daemon's share of rdma_cm: ports, addresses and connections, on behalf of its clients.
class Service {
public:
    Service(EventLoop& loop, Server& server, Adapters& adapters, Ports& links, Subnet& subnet,
            const os::Descriptor& folder);

private:
    struct Client {
        int connection;
        std::uint64_t process;
        Viewpoint viewpoint;
        std::shared_ptr<Program> program;
        std::map<device::cm::Serial, End> ends;
        std::map<device::cm::Serial, device::cm::Request> unanswered_requests;
        /// Ports of its parent, which it gets when the parent has gone.
        std::map<device::cm::Serial, device::cm::Reclaim> inheritance;
    };

    using Action = std::function<void(Client&)>;

    // service.cpp: clients, and the order in which they are served
    template <typename Body>
    void serve_at_once(void (Service::*handler)(Client&, const Body&));
    template <typename Body>
    void serve_after_roll_call(void (Service::*handler)(Client&, const Body&));
    device::cm::Attached attach(Caller& caller, const device::cm::Attach& request);
    device::cm::Attached log_strikes(Caller& caller, const device::cm::LogStrikes& request);
    Client& client_at(int connection);
    void detach(int connection);
    void after_roll_call(Client& client, Action action);
    void end_roll_call();
    void note_restored(Client& client, const device::cm::Restored& news);
    void add_fault(Client& client, const device::cm::OwnFault& fault);
    void note_condition(Client& client, const device::cm::DeviceCondition& report);

    // service_ports.cpp
    void claim(Client& client, const device::cm::Claim& request);
    /// Returns who holds the port, if that is why it has not answered yet.
    std::vector<Owner> try_claim(Client& client, const device::cm::Claim& request);
    void reclaim(Client& client, const device::cm::Reclaim& request);
    void bequeath_ports(const Client& parent);
    void take_back(Client& client, const device::cm::Reclaim& request);
    void await_listener(transport::cm::ServicePort port, std::chrono::milliseconds patience);

    // service_connections.cpp
    void connect(Client& client, const device::cm::Connect& request);
    void step(Client& client, const device::cm::Step& request);
    void resume(Client& client, const device::cm::Resume& request);
    void add_end(Client& client, device::cm::Serial id, End end);
    void remove_end(Client& client, device::cm::Serial id);
    void report(std::uint64_t guid, const transport::cm::Event& event);
    void report_request(End end, const transport::cm::Event& event);
    std::optional<Owner> listener_for(const device::cm::Request& request) const;
    void deliver(End end, device::cm::Request request, const Owner& listener);
    void bequeath_requests(Client& parent);
    /// On InfiniBand, finds the LIDs and the P_Key. False if there is no way back.
    bool complete_route_of(device::cm::Request& request) const;
    Program* listening_program(std::uint64_t guid, const transport::cm::Event& event);
    void notify(End end, device::cm::Notice notice);

    EventLoop& loop_;
    Server& server_;
    Adapters& adapters_;
    const Ports& links_;
    Subnet& subnet_;
    PortTable ports_;
    Tap tap_;
    Attribution attribution_;
    Switchboard switchboard_;
    RollCall roll_call_;
    std::map<int, Client> clients_;
    std::map<End, Owner> owners_;
    /// Ports whose listener has only just gone. Requests for them are put off, not refused.
    std::multiset<transport::cm::ServicePort> awaited_;
    std::deque<std::pair<int, Action>> postponed_;
    device::cm::Serial last_serial_;
};

}  // namespace softhca::fabric::cm
