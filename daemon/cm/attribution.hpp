#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "daemon/tap.hpp"
#include "transport/cm/agent.hpp"

namespace softhca::fabric::cm {

/// One end of a connection, as an adapter's agent knows it.
struct End {
    std::uint64_t guid = 0;
    transport::cm::CommunicationId id = 0;

    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the ordering's 0 for one
    auto operator<=>(const End&) const = default;
};

/// Finds the program that each message belongs to, for its faults and its capture.
class Attribution {
public:
    /// Who would get this request, or null.
    using ListenerOf = std::function<Program*(std::uint64_t guid, const transport::cm::Event&)>;

    Attribution(Tap& tap, ListenerOf listener_of)
        : tap_(tap), listener_of_(std::move(listener_of)) {}

    void assign(End end, std::shared_ptr<Program> program) { programs_[end] = std::move(program); }
    void forget(End end) {
        programs_.erase(end);
        lost_to_port_down_.erase(end.id);
    }
    /// Whether the end's latest request came to a port of this fabric that a fault has taken down.
    bool has_met_port_down(End end) const { return lost_to_port_down_.contains(end.id); }

    /// Takes the frame through the tap, as its program's.
    Passage pass(const device::Adapter& adapter, const transport::cm::Agent& agent,
                 Transit& transit);

private:
    void note_arrival(const device::Adapter& adapter, Program* receiver, const Transit& transit,
                      const transport::cm::Message& message);
    Program* program_of(std::uint64_t guid, const transport::cm::Agent& agent,
                        const Transit& transit, const transport::cm::Message& message) const;

    Tap& tap_;
    ListenerOf listener_of_;
    std::map<End, std::shared_ptr<Program>> programs_;
    /// Each agent draws its IDs from a random start, so they need no GUID.
    std::set<transport::cm::CommunicationId> lost_to_port_down_;
};

}  // namespace softhca::fabric::cm
