#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "fabric/config/settings.hpp"
#include "fabric/faults/rule.hpp"
#include "os/spin_lock.hpp"

namespace softhca::device {

/// The faults of one process: its own, the fabric's, and what frames have set off.
/// The tables' lock guards it: the const functions need that shared, and the rest alone.
class RuleBook {
public:
    RuleBook(const Settings& settings, std::shared_ptr<const TestLog> test_log);

    // These need no lock.
    std::uint64_t seed() const { return seed_; }
    transport::Time since() const { return since_; }
    bool fails_calls() const { return fails_calls_.load(std::memory_order_relaxed); }

    std::span<const Rule> rules() const { return rules_; }
    Condition condition_of(const Subject& adapter, transport::Time now) const;
    Limits limits_of(const Subject& adapter, transport::Time now) const;
    /// Counts a call that is not a QP's, and throws if it is to fail.
    void check_call(std::string_view verb, const Subject& adapter) const;
    /// A frame has set off a fault of the whole device, which the next turn_page() takes up.
    void set_off(const Rule& rule, std::string_view device) const;

    /// Returns until when the lasting faults that this clears would have been in force.
    transport::Time set_fabric_rules(const std::vector<Rule>& listed);
    /// Returns the momentary faults whose time has come, each once.
    std::vector<Rule> turn_page(transport::Time now);
    /// When a rule next comes into force or ends.
    transport::Time next_change(transport::Time now) const;

private:
    void note_change();

    std::uint64_t seed_;
    std::shared_ptr<const TestLog> test_log_;
    transport::Time since_ = transport::Time::clock::now();
    std::vector<Rule> rules_;
    std::vector<Rule> consequences_;  ///< the lasting faults that frames have set off
    std::atomic<bool> fails_calls_ = false;

    mutable os::SpinLock lock_;
    mutable std::vector<Rule> just_set_off_;
};

/// Throws the error of the first rule that fails this call. `count` numbers a rule's matches.
template <typename Count>
void fail_call(std::span<const Rule> rules, std::string_view verb, const Subject& subject,
               Count count) {
    const Rule* failing = nullptr;
    for (const Rule& rule : rules) {
        if (rule.fault.kind != Fault::Kind::fail || rule.fault.verb != verb ||
            !rule.selects(subject) || !rule.is_in_force(transport::Time::clock::now())) {
            continue;
        }
        const std::uint64_t ordinal = count(rule);
        if (rule.strikes(ordinal, mix(subject.qp_index, ordinal)) && failing == nullptr)
            failing = &rule;
    }
    if (failing != nullptr) throw os::Error(failing->fault.error, "fault: ", failing->fault.text);
}

}  // namespace softhca::device
