#include "fabric/faults/fault_rules.hpp"

#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "os/log.hpp"

namespace softhca::device {
namespace {

using transport::Time;

std::uint64_t seed_for(const Settings& settings) {
    if (settings.seed || std::ranges::none_of(settings.faults, &Fault::uses_seed))
        return settings.seed.value_or(0);
    std::uint32_t seed = 0;
    os::check(getentropy(&seed, sizeof seed), "cannot choose a seed");
    os::warn(os::text("softhca: this process's faults have the seed ", seed,
                      "; SOFTHCA_SEED=", seed, ' ', what_a_seed_repeats));
    return seed;
}

bool have_one_origin(const Rule& one, const Rule& other) {
    return one.id == other.id && one.seed == other.seed && one.fault.text == other.fault.text;
}

}  // namespace

RuleBook::RuleBook(const Settings& settings, std::shared_ptr<const TestLog> test_log)
    : seed_(seed_for(settings)), test_log_(std::move(test_log)) {
    for (const Fault& fault : settings.faults)
        rules_.push_back({fault, seed_, since_, 0, test_log_});
    note_change();
}

Condition RuleBook::condition_of(const Subject& adapter, Time now) const {
    std::vector<Rule> all = rules_;
    all.insert(all.end(), consequences_.begin(), consequences_.end());
    return condition_under(all, adapter, now);
}

Limits RuleBook::limits_of(const Subject& adapter, Time now) const {
    Limits limits = full_limits;
    for (const Rule& rule : rules_) {
        if (rule.fault.kind == Fault::Kind::limit && rule.is_in_force(now) &&
            rule.selects(adapter)) {
            std::uint64_t& limit = limits[static_cast<std::size_t>(rule.fault.limit)];
            if (rule.fault.value < full_limits[static_cast<std::size_t>(rule.fault.limit)])
                rule.log_strike();
            limit = std::min(limit, rule.fault.value);
        }
    }
    return limits;
}

void RuleBook::check_call(std::string_view verb, const Subject& adapter) const {
    fail_call(rules_, verb, adapter, [](const Rule& rule) { return ++*rule.calls; });
}

void RuleBook::set_off(const Rule& rule, std::string_view device) const {
    Rule consequence{rule.fault, rule.seed, Time::clock::now(), rule.id};
    consequence.fault.selector = {.device = std::string(device)};
    consequence.fault.trigger = {.length = rule.fault.trigger.length};
    const std::lock_guard lock(lock_);
    just_set_off_.push_back(std::move(consequence));
}

Time RuleBook::set_fabric_rules(const std::vector<Rule>& listed) {
    const auto is_among = [](const std::vector<Rule>& rules, const Rule& rule) {
        return std::ranges::any_of(rules,
                                   [&](const Rule& one) { return have_one_origin(one, rule); });
    };
    const auto is_cleared = [&](const Rule& rule) {
        return rule.id != 0 && !is_among(listed, rule);
    };
    Time cleared_until = transport::at_once;
    for (auto* rules : {&rules_, &consequences_, &just_set_off_}) {
        for (const Rule& rule : *rules) {
            if (rule.fault.is_lasting() && is_cleared(rule))
                cleared_until = std::max(cleared_until, rule.end());
        }
        std::erase_if(*rules, is_cleared);
    }
    for (const Rule& rule : listed) {
        if (!is_among(rules_, rule)) rules_.emplace_back(rule).test_log = test_log_;
    }
    note_change();
    return cleared_until;
}

std::vector<Rule> RuleBook::turn_page(Time now) {
    std::vector<Rule> blows;
    for (Rule& rule : std::exchange(just_set_off_, {})) {
        std::erase_if(consequences_, [&](const Rule& earlier) {
            return have_one_origin(earlier, rule) &&
                   earlier.fault.selector.device == rule.fault.selector.device;
        });
        (rule.fault.is_momentary() ? blows : consequences_).push_back(std::move(rule));
    }
    for (const Rule& rule : rules_) {
        if (rule.fault.is_instant() && rule.start() <= now && rule.hits->exchange(1) == 0) {
            blows.push_back(rule);
        }
    }
    return blows;
}

Time RuleBook::next_change(Time now) const {
    Time next = transport::never;
    for (const auto* rules : {&rules_, &consequences_}) {
        for (const Rule& rule : *rules) {
            for (const Time edge : {rule.start(), rule.end()}) {
                if (edge > now) next = std::min(next, edge);
            }
        }
    }
    return next;
}

void RuleBook::note_change() {
    fails_calls_ = std::ranges::any_of(
        rules_, [](const Rule& rule) { return rule.fault.kind == Fault::Kind::fail; });
}

}  // namespace softhca::device
