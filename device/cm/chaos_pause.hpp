#pragma once

#include "device/cm/daemon_session.hpp"
#include "os/sleep.hpp"

namespace softhca::device::cm {

/// For --chaos: holds up a step of connecting, so that the peer's first message comes before it.
///
/// If both ends of a connection paused, neither would get ahead. So each connection pauses at one
/// end only. The two processes agree on which, because they have the same seed and both count their
/// connections.
class ChaosPause {
public:
    enum class End { passive, active };

    ChaosPause(fabric::Chaos& chaos, fabric::Freedom freedom, End end, transport::Duration length)
        : choices_(chaos, identity, 0), freedom_(freedom), end_(end), length_(length) {}

    /// It releases the lock while it sleeps.
    void operator()() REQUIRES(cm_mutex) {
        if (!choices_.chaos().allows(freedom_) || end_to_pause() != end_) return;
        choices_.chaos().note_use(freedom_);
        const Unlocked unlocked;
        os::sleep_briefly(length_);
    }

private:
    static constexpr std::uint64_t identity = -1;

    // In most protocols the client sends first, so it is mostly the passive end that pauses. Later
    // pauses are rare, so that a test with thousands of connections still ends.
    std::optional<End> end_to_pause() {
        constexpr unsigned first_connections = 16;
        const std::uint32_t choices = connections_++ < first_connections ? 8 : 128;
        const std::uint32_t choice = choices_.number(fabric::Freedom::early_message, 1, choices);
        if (choice > 8) return std::nullopt;
        return choice == 1 ? End::active : End::passive;
    }

    fabric::ChaosChoices choices_;
    const fabric::Freedom freedom_;
    const End end_;
    const transport::Duration length_;
    unsigned connections_ = 0;
};

}  // namespace softhca::device::cm
