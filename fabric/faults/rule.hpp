#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "fabric/config/adapter.hpp"
#include "fabric/config/fault.hpp"
#include "fabric/config/test_log.hpp"
#include "fabric/faults/recorder.hpp"
#include "fabric/faults/shaper.hpp"

namespace softhca::fabric {

/// An adapter, or a QP on it, as a fault's selector sees it.
struct FaultTarget {
    const Adapter* adapter = nullptr;
    std::string_view device;
    std::uint32_t qpn = 0;
    std::uint32_t qp_index = 0;  ///< from 1, in order of creation; 0 for an adapter or QP 1
    std::optional<QpType> type;
};

/// A fault that is set, with its seed, start time and counts. Copies of a rule share the counts.
struct Rule {
    Fault fault;
    std::uint64_t seed = 0;
    transport::Time since;                    ///< when it was set
    std::uint32_t id = 0;                     ///< in the fabric's list; 0 for a program's own
    std::shared_ptr<const TestLog> test_log;  ///< null outside a test
    using Count = std::atomic<std::uint64_t>;
    std::shared_ptr<Count> hits = std::make_shared<Count>(0);
    std::shared_ptr<Count> calls = std::make_shared<Count>(0);  ///< calls that have matched

    std::shared_ptr<Shaper> shaper =
        fault.kind == Fault::Kind::rate ? std::make_shared<Shaper>(fault) : nullptr;
    std::shared_ptr<Recorder> recorder;  ///< of `record`, in a test

    /// Makes the rule report to the log of the test that `process` is part of, if any.
    void report_to(const std::shared_ptr<const TestLog>& log, const ProcessName& process);

    transport::Time start() const { return since + fault.trigger.after; }
    /// A lasting fault that is triggered never ends: its length counts from each trigger.
    transport::Time end() const;
    bool is_in_force(transport::Time now) const { return now >= start() && now < end(); }

    /// Whether the adapter and QP match the fault's selector.
    bool selects(const FaultTarget& target) const;
    bool selects_adapter(const FaultTarget& target) const;
    bool selects_peer(const transport::IpAddress& peer) const;

    /// Whether it has hit as often as `count=` allows.
    bool is_spent() const { return fault.trigger.count && *hits >= *fault.trigger.count; }
    /// Whether the rule fires for its `ordinal`th matching frame or call. If so, counts and logs
    /// the hit. `identity` goes to draw().
    bool fires(std::uint64_t ordinal, std::uint64_t identity) const;
    /// Records in the test log that the fault has had an effect.
    void log_hit() const;
    /// A number that is uniform in [0, 1), and depends only on the seed, the spec and `identity`.
    double draw(std::uint64_t identity) const;
};

/// An adapter's state under the lasting faults.
struct Condition {
    bool is_port_down = false;
    bool is_removed = false;
    std::optional<transport::IpAddress> address;  ///< in place of its own

    /// Whether frames from and to its own address are lost.
    bool is_cut_off() const { return is_port_down || is_removed || address; }
    bool operator==(const Condition&) const = default;
};

/// The condition of the adapter at `now`. If two rules disagree, the one that began later wins.
Condition condition_under(std::span<const Rule> rules, const FaultTarget& adapter,
                          transport::Time now);

/// Hashes `word` into `state`. Changing this function changes the faults that every seed gives.
constexpr std::uint64_t mix(std::uint64_t state, std::uint64_t word) {
    constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    for (int round = 0; round < 4; ++round)
        state = (state ^ state >> 29) * golden_ratio + (round == 1 ? word : 1);
    return state ^ state >> 32;
}

constexpr std::uint64_t mix(std::uint64_t state, std::string_view text) {
    for (const char letter : text) state = mix(state, static_cast<std::uint8_t>(letter));
    return state;
}

/// Turns a hash into a number that is uniform in [0, 1).
constexpr double as_fraction(std::uint64_t hash) {
    return static_cast<double>(hash >> 11) * 0x1p-53;
}

}  // namespace softhca::fabric
