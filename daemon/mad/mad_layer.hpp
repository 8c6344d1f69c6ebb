#pragma once

#include <set>

#include "daemon/mad/addresses.hpp"
#include "daemon/mad/performance_agent.hpp"
#include "daemon/router/mad_router.hpp"
#include "transport/mad/dispatcher.hpp"

namespace softhca::daemon::mad {

using transport::mad::AgentId;
using transport::mad::Message;
using transport::mad::Registration;

/// The faults and the capture of the program that has opened a umad file.
struct ProgramFilters {
    std::optional<ProgramFilter> general;
    std::optional<ProgramFilter> subnet_management;  ///< has no faults, and only captures
};

/// Runs a transport::mad::Dispatcher for each port, and connects the dispatchers to a MadRouter. It
/// also has the built-in agents: performance management, echo and the subnet administrator.
/// A call that a dispatcher refuses throws an os::Error.
class MadLayer : private MadRouter::Endpoint {
public:
    /// An agent that a program has registered.
    struct UserAgent {
        std::uint64_t guid;
        ProgramFilters* filters;  ///< they outlive the agent
        /// While this is true, the agent gets only single-MAD responses and time-outs.
        std::function<bool()> is_full;
        std::function<void(Message)> take;
    };

    explicit MadLayer(const SharedState& shared);

    AgentId add_agent(const Registration& registration, UserAgent agent);
    void remove_agent(AgentId agent);
    void send(Message message);
    MadFilter& filter() { return router_.filter(); }

private:
    /// An agent within the daemon. It has the same ID at each port.
    struct BuiltinAgent {
        Registration registration;
        /// Returns the response, or nothing for none. One with the Active flag is sent by RMPP.
        std::function<std::vector<std::uint8_t>(std::uint64_t guid, transport::Bytes)> respond;
        bool is_switch_only = false;
    };

    const fabric::Adapter* find_adapter(const Adapters::Predicate& matches) const override {
        return shared_.adapters.find(matches);
    }
    ProgramFilter* program_of(const fabric::Adapter& adapter, MadFrame& frame) override;
    void receive(std::uint64_t guid, const Datagram& datagram) override;

    AgentId new_id();
    transport::mad::Dispatcher& dispatcher_of(std::uint64_t guid);
    /// Null if the port is on the subnet.
    const fabric::Adapter* ethernet_adapter(std::uint64_t guid) const;
    std::vector<std::uint8_t> answer_echo(std::uint64_t guid, transport::Bytes request) const;

    void transmit(std::uint64_t guid, const transport::mad::AddressedMad& outgoing);
    void dispatch(std::uint64_t guid, const Address& from, const transport::mad::MadBytes& mad);
    /// Passes on the port's MADs and messages, and those that they cause at other ports.
    void run(std::uint64_t guid);
    void deliver(std::uint64_t guid, Message message);
    void tick();

    const SharedState& shared_;
    PerformanceAgent performance_agent_{shared_};
    MadRouter router_{shared_, fabric::QpType::ud, *this};
    std::map<std::uint64_t, transport::mad::Dispatcher> dispatchers_;  ///< by GUID
    std::map<AgentId, UserAgent> agents_;
    std::map<AgentId, BuiltinAgent> builtin_agents_;
    /// IDs start at random, so that a response to an earlier daemon's request matches nothing.
    AgentId last_id_ = shared_.random();
    std::set<std::uint64_t> pending_;  ///< the ports whose dispatchers may have output
    bool is_running_ = false;
    Timer tick_timer_{shared_.loop, [this] { tick(); }};
};

}  // namespace softhca::daemon::mad
