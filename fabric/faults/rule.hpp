#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "fabric/config/adapter.hpp"
#include "fabric/config/fault.hpp"
#include "fabric/config/test_log.hpp"
#include "fabric/faults/shaper.hpp"

namespace softhca::device {

/// An adapter, or a QP on it, as a fault's selector sees it.
struct Subject {
    const Adapter* adapter = nullptr;
    std::string_view device;
    std::uint32_t qpn = 0;
    std::uint32_t qp_index = 0;  ///< from 1; 0 if it is no QP of a program's
    std::optional<QpType> type;
};

/// A fault that somebody has set. Copies share their counts.
struct Rule {
    Fault fault;
    std::uint64_t seed = 0;
    transport::Time since;                    ///< when it was set
    std::uint32_t id = 0;                     ///< in the fabric's list; 0 for a program's own
    std::shared_ptr<const TestLog> test_log;  ///< null outside a test
    using Count = std::atomic<std::uint64_t>;
    std::shared_ptr<Count> hits = std::make_shared<Count>(0);
    std::shared_ptr<Count> calls = std::make_shared<Count>(0);  ///< that have matched

    std::shared_ptr<Shaper> shaper =
        fault.kind == Fault::Kind::rate ? std::make_shared<Shaper>(fault) : nullptr;

    transport::Time start() const { return since + fault.trigger.after; }
    /// If a frame sets off a lasting fault, the length counts from there, and the rule never ends.
    transport::Time end() const;
    bool is_in_force(transport::Time now) const { return now >= start() && now < end(); }

    /// By all that the selector says of adapter and QP.
    bool selects(const Subject& subject) const;
    bool selects_peer(const transport::IpAddress& peer) const;

    /// Whether it hits this match, which is the `ordinal`th. The dice depend on nothing but the
    /// seed, the spec and `identity`.
    bool strikes(std::uint64_t ordinal, std::uint64_t identity) const;
    /// Tells the test that the fault has had an effect. strikes() does so itself.
    void log_strike() const;
    /// Uniform in [0, 1), by the same dice.
    double draw(std::uint64_t identity) const;
};

/// What the lasting faults make of an adapter.
struct Condition {
    bool is_port_down = false;
    bool is_removed = false;
    std::optional<transport::IpAddress> address;  ///< in place of its own

    /// Whether frames from and to its own address are lost.
    bool is_cut_off() const { return is_port_down || is_removed || address; }
    bool operator==(const Condition&) const = default;
};

/// Of two rules that disagree, the one that began later wins.
Condition condition_under(std::span<const Rule> rules, const Subject& adapter, transport::Time now);

/// Spreads the bits of both over the result.
constexpr std::uint64_t mix(std::uint64_t state, std::uint64_t word) {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    for (int round = 0; round < 4; ++round)
        state = (state ^ state >> 29) * golden_ratio + (round == 1 ? word : 1);
    return state ^ state >> 32;
}

}  // namespace softhca::device
