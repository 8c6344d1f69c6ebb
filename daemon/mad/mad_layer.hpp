#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "daemon/mad/carrier.hpp"
#include "daemon/mad/performance_agent.hpp"

namespace softhca::fabric::mad {

/// Runs a dispatcher for each port, with the agents that every port has, and gives them time and
/// a carrier. Objections are thrown as an os::Error.
class Exchange {
public:
    using AgentId = transport::mad::AgentId;
    using Message = transport::mad::Message;
    using Registration = transport::mad::Registration;

    struct Listener {
        /// While it is, it is given little more than what ends its transactions.
        std::function<bool()> is_full;
        std::function<void(Message)> take;
    };
    /// Returns the response, or nothing for none. With the Active flag it goes by RMPP.
    using Responder = std::function<std::vector<std::uint8_t>(std::uint64_t guid, const Message&)>;

    Exchange(EventLoop& loop, const Adapters& adapters, Ports& ports, Subnet& subnet,
             const StateFolder& folder);

    /// `owner` outlives the agent.
    AgentId add_agent(std::uint64_t guid, const Registration& registration, Owner& owner,
                      Listener listener);
    void remove_agent(AgentId agent);
    void send(Message message);
    Tap& tap() { return carrier_.tap(); }

private:
    using Dispatcher = transport::mad::Dispatcher;

    struct Agent {
        std::uint64_t guid;
        Owner* owner;
        Listener listener;
    };
    /// An agent within the daemon. It has the same ID at each port.
    struct Resident {
        Registration registration;
        Responder responder;
        bool is_at_adapters;
    };

    AgentId new_id();
    Dispatcher& dispatcher_of(std::uint64_t guid);
    std::vector<std::uint8_t> identify(std::uint64_t guid, const Message& request) const;

    void receive(std::uint64_t guid, const transport::mad::Address& from,
                 const transport::mad::MadBytes& mad);
    Owner* owner_of(AgentId agent) const;
    void count_drop(std::uint64_t guid, device::Counter why);
    /// Passes on the port's MADs and messages, and all that follows from them.
    void run(std::uint64_t guid);
    void hand_over(std::uint64_t guid, Message message);
    void set_alarm(transport::Time deadline);
    void tick();

    EventLoop& loop_;
    Subnet& subnet_;
    Meters meters_;
    Carrier carrier_;
    std::map<std::uint64_t, Dispatcher> dispatchers_;  ///< by GUID
    std::map<AgentId, Agent> agents_;
    std::map<AgentId, Resident> residents_;
    AgentId last_id_;
    std::set<std::uint64_t> astir_;
    bool is_running_ = false;
    transport::Time alarm_ = transport::never;
};

}  // namespace softhca::fabric::mad
