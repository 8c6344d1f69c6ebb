#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "fabric/config/settings.hpp"
#include "fabric/faults/rule.hpp"
#include "os/spin_lock.hpp"

namespace softhca::fabric {

/// The fault rules of one process: its own, the fabric's, and the device faults that frames have
/// triggered.
/// Its owner guards it with the object lock, which this layer cannot name in annotations. The const
/// functions need that lock shared, and the others need it exclusively.
class FaultRules {
public:
    FaultRules(const Settings& settings, std::shared_ptr<const TestLog> test_log,
               transport::Time now);

    // These need no lock.
    std::uint64_t seed() const { return seed_; }
    transport::Time since() const { return since_; }
    bool fails_calls() const { return fails_calls_.load(std::memory_order_relaxed); }

    std::span<const Rule> rules() const { return rules_; }
    Condition condition_of(const FaultTarget& adapter, transport::Time now) const;
    Limits limits_of(const FaultTarget& adapter, transport::Time now) const;
    /// Counts a call that is not made on a QP, and throws if a rule fails it.
    void check_call(std::string_view verb, const FaultTarget& adapter, transport::Time now) const;
    /// Records that a frame has triggered a fault of the whole device. The fault takes effect at
    /// the next advance().
    void trigger(const Rule& rule, std::string_view device, transport::Time now) const;

    /// Replaces the fabric's rules by `listed`. Returns the latest time at which a lasting fault
    /// that this removes would have ended.
    transport::Time set_fabric_rules(const std::vector<Rule>& listed);
    /// Puts the triggered faults into force. Returns the one-shot faults that are due, each only
    /// once.
    std::vector<Rule> advance(transport::Time now);
    /// When a rule next comes into force or ends.
    transport::Time next_change(transport::Time now) const;

private:
    void update_fails_calls();

    std::uint64_t seed_;
    std::shared_ptr<const TestLog> test_log_;
    transport::Time since_;
    std::vector<Rule> rules_;
    std::vector<Rule> triggered_;  ///< the lasting faults that frames have triggered
    std::atomic<bool> fails_calls_ = false;

    mutable os::SpinLock lock_;
    mutable std::vector<Rule> newly_triggered_ GUARDED_BY(lock_);  ///< until advance()
};

/// Throws the error of the first rule that fails this call. `count` numbers a rule's matches.
template <typename Count>
void fail_call(std::span<const Rule> rules, std::string_view verb, const FaultTarget& target,
               transport::Time now, Count count) {
    const Rule* failing = nullptr;
    for (const Rule& rule : rules) {
        if (rule.fault.kind != Fault::Kind::fail || rule.fault.verb != verb ||
            !rule.selects(target) || !rule.is_in_force(now)) {
            continue;
        }
        const std::uint64_t ordinal = count(rule);
        if (rule.fires(ordinal, mix(target.qp_index, ordinal)) && failing == nullptr)
            failing = &rule;
    }
    if (failing != nullptr) throw os::Error(failing->fault.error, "fault: ", failing->fault.text);
}

}  // namespace softhca::fabric
