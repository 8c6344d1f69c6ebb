#pragma once

#include "daemon/cm/attribution.hpp"
#include "daemon/router/mad_router.hpp"

namespace softhca::daemon::cm {

using transport::cm::Agent;

/// Runs one transport::cm::Agent for each adapter, and connects the agents to a MadRouter. An agent
/// outlives the adapter's users until its connections have closed.
class AgentTable : private MadRouter::Endpoint {
public:
    /// It may call the agent, but not run().
    using EventHandler = std::function<void(std::uint64_t guid, const transport::cm::Event&)>;

    AgentTable(const SharedState& shared, EventHandler on_event,
               Attribution::ListenerOf listener_of);

    /// Gives the adapter an agent, unless it has one.
    void add(const fabric::Adapter& adapter);
    /// Removes the agents that have no connections, and whose adapters nobody uses.
    void prune();
    /// Null if the adapter has no agent. Call run() after using the agent.
    Agent* agent(std::uint64_t guid);
    /// The adapter must have an agent.
    const fabric::Adapter& adapter(std::uint64_t guid) const { return entries_.at(guid).adapter; }
    MadFilter& filter() { return router_.filter(); }
    Attribution& attribution() { return attribution_; }

    /// Has the agent close the connection. The messages for that still belong to the end's program.
    void release(ConnectionEnd end);
    /// Passes on the agents' events and messages until there are no more.
    void run();

private:
    struct Entry {
        fabric::Adapter adapter;
        Agent agent;
    };

    const fabric::Adapter* find_adapter(const Adapters::Predicate& matches) const override;
    ProgramFilter* program_of(const fabric::Adapter& at, MadFrame& frame) override {
        return attribution_.program_of(at, *agent(at.guid), frame);
    }
    void receive(std::uint64_t guid, const Datagram& datagram) override;
    void undeliverable(const fabric::Adapter& sender, MadFrame& frame) override;

    void send(const fabric::Adapter& from, const Datagram& datagram);
    void forget_released();
    void tick();

    const SharedState& shared_;
    EventHandler on_event_;
    MadRouter router_{shared_, fabric::QpType::cm, *this};
    Attribution attribution_;
    std::map<std::uint64_t, Entry> entries_;            ///< by GUID
    std::vector<ConnectionEnd> released_;               ///< those that attribution_ still has
    Timer run_timer_{shared_.loop, [this] { run(); }};  ///< set while an agent may have output
    Timer tick_timer_{shared_.loop, [this] { tick(); }};
    Timer forget_timer_{shared_.loop, [this] { forget_released(); }};
};

}  // namespace softhca::daemon::cm
