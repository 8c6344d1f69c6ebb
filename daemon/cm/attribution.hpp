#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "daemon/router/mad_filter.hpp"
#include "transport/cm/agent.hpp"

namespace softhca::daemon::cm {

/// One end of a connection, as an adapter's agent knows it.
struct ConnectionEnd {
    std::uint64_t guid = 0;
    transport::cm::CommunicationId id = 0;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the ordering's 0 for one
    auto operator<=>(const ConnectionEnd&) const = default;
};

/// Finds the program that each message belongs to, for its faults and its capture.
class Attribution {
public:
    /// Returns the program that would get this request, or null.
    using ListenerOf =
        std::function<ProgramFilter*(std::uint64_t guid, const transport::cm::Event&)>;

    Attribution(MadFilter& filter, ListenerOf listener_of)
        : filter_(filter), listener_of_(std::move(listener_of)) {}

    void assign(ConnectionEnd end, std::shared_ptr<ProgramFilter> program) {
        programs_[end] = std::move(program);
    }
    void forget(ConnectionEnd end) {
        programs_.erase(end);
        lost_to_port_down_.erase(end.id);
    }
    /// Whether the end's latest request came to a port of this fabric that a fault has taken down.
    bool has_met_port_down(ConnectionEnd end) const { return lost_to_port_down_.contains(end.id); }

    /// Null if the frame belongs to no program. It also sets the frame's `is_teardown`.
    ProgramFilter* program_of(const fabric::Adapter& adapter, const transport::cm::Agent& agent,
                              MadFrame& frame);

private:
    MadFilter& filter_;
    ListenerOf listener_of_;
    std::map<ConnectionEnd, std::shared_ptr<ProgramFilter>> programs_;
    /// Each agent's IDs start at random, so an ID without a GUID is as good as unique.
    std::set<transport::cm::CommunicationId> lost_to_port_down_;
};

}  // namespace softhca::daemon::cm
