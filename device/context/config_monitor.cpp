// How changes of the subnet, and faults, reach a process's devices. Those on frames are applied by
// each QP's Tap.

#include <fcntl.h>

#include <algorithm>
#include <shared_mutex>

#include "device/context/process_state.hpp"
#include "fabric/faults/fault_list.hpp"
#include "os/log.hpp"

namespace softhca::device {

using transport::Time;

Condition Attachment::condition_of(const View::Device& device) {
    catch_up_without_engine();
    const std::shared_lock tables(tables_);
    return faults_.condition_of(subject_of(device), Time::clock::now());
}

void Attachment::tell_of_fabric_faults() {
    if (has_told_of_faults_.test_and_set()) return;
    const os::Descriptor folder = open_state_folder();
    if (!folder) return;
    std::string specs;
    for (const Rule& rule : read_fault_list(folder)) {
        if (!is_spent(rule, Time::clock::now()))
            specs += (specs.empty() ? "" : "; ") + rule.fault.text;
    }
    if (specs.empty()) return;
    os::warn(os::text("softhca: the fabric ", settings_.folder.native(), " has faults, which ",
                      "'softhca fault clear' removes: ", specs));
}

void Attachment::observe(Observer observer) {
    const std::lock_guard tables(tables_);
    observers_.push_back(std::move(observer));
}

void Attachment::check_call(std::string_view verb, const View::Device& device) {
    if (verb == "ibv_open_device" && condition_of(device).is_removed) {
        throw os::Error(ENODEV, "a fault has removed the device");
    }
    if (!faults_.fails_calls()) return;
    const std::shared_lock tables(tables_);
    try {
        faults_.check_call(verb, subject_of(device));
    } catch (const os::Error&) {
        if (engine_) engine_->board().count(device.adapter.guid, Counter::injected_faults);
        throw;
    }
}

EndPort Attachment::end_port_of(const Adapter& adapter) const {
    const std::unique_ptr<const SubnetState> subnet = read_subnet(open_state_folder());
    const EndPort* found = subnet ? subnet->find(adapter.guid) : nullptr;
    return found != nullptr ? *found : EndPort{.guid = adapter.guid};
}

os::Descriptor Attachment::open_state_folder() const {
    return os::Descriptor(
        ::open((settings_.folder / state_folder_name).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

/// Without a new state, as when the fabric has been taken down, the ports stay as they are.
void Attachment::apply_subnet(const Engine& engine) {
    if (!view_.devices.front().adapter.is_infiniband()) return;
    if (auto subnet = read_subnet(engine.membership().folder().state()))
        subnet_ = std::move(subnet);
    for (auto& [guid, port] : ports_) port.set_subnet(subnet_.get(), guid);
}

/// Only an engine hears of changes to the fabric's list.
void Attachment::catch_up_without_engine() {
    if (const std::shared_lock tables(tables_); engine_) return;
    const os::Descriptor folder = open_state_folder();
    const std::vector<Rule> listed = folder ? read_fault_list(folder) : std::vector<Rule>();
    const std::lock_guard tables(tables_);
    if (engine_) return;
    faults_.set_fabric_rules(listed);
    // A program that only reads sysfs must not count a port that it has never had up, or each
    // `cat` under `--fault port-down` would raise the count.
    const Time now = Time::clock::now();
    if (folder && faults_.next_change(faults_.since()) <= now) replay_outages(folder, now);
}

void Attachment::replay_outages(const os::Descriptor& folder, Time now) {
    for (const View::Device& device : view_.devices) {
        OutageWatch& outages = ports_.at(device.adapter.guid).outages();
        for (Time when = std::max(outages.seen_until(), faults_.since()); when <= now;
             when = faults_.next_change(when)) {
            outages.see(when, is_outage(faults_.condition_of(subject_of(device), when)));
        }
        outages.publish(folder, device.adapter);
        outages.let_go();
    }
}

/// What was to happen at a moment before there was an engine has found nothing to hit.
void Attachment::first_review(Engine& engine) {
    const std::vector<Rule> listed = read_fault_list(engine.membership().folder().state());
    const std::lock_guard tables(tables_);
    const Time now = last_review_ = Time::clock::now();
    faults_.set_fabric_rules(listed);
    faults_.turn_page(now);
    apply_subnet(engine);
    replay_outages(engine.membership().folder().state(), now);
    for (const View::Device& device : view_.devices) {
        apply_faults(engine, device, {}, now);
        // A forked child starts with its parent's objects.
        port_state(device.adapter).change_holdings({}, {}, &engine.board(), device.adapter.guid);
    }
    if (capture_) engine.board().process().capture = capture_->identity();
}

Time Attachment::review(Engine& engine) {
    // Locked first, so that no fork finds us reading, and so inside a sanitizer's allocator.
    std::unique_lock tables(tables_);
    std::vector<Rule> listed = read_fault_list(engine.membership().folder().state());
    // A rule is dated just before it is listed, so the last review may lie between the two.
    for (Rule& rule : listed) rule.since = std::max(rule.since, last_review_);
    // We are not told when a fault was cleared, so the time that it covered cannot be replayed.
    const Time known_since = std::max(last_review_, faults_.set_fabric_rules(listed));
    const Time now = last_review_ = Time::clock::now();
    const std::vector<Rule> blows = faults_.turn_page(now);

    apply_subnet(engine);

    std::vector<std::function<void()>> notices;
    const auto advance_to = [&](Time when, std::span<const Rule> due) {
        for (const View::Device& device : view_.devices) {
            const Condition before = port_state(device.adapter).condition();
            const Condition after = apply_faults(engine, device, due, when);
            if (after == before) continue;
            for (const Observer& observer : observers_) {
                notices.emplace_back([=, &device] { observer(device, before, after); });
            }
        }
    };
    // A fault that began and ended while this thread was not running still raises its events.
    for (Time when = known_since; when < now; when = faults_.next_change(when))
        advance_to(when, {});
    advance_to(now, blows);
    engine.for_each_station([&](Station& station) { station.review(blows); });
    const Time next = faults_.next_change(now);
    tables.unlock();
    for (const auto& notify : notices) notify();
    return next;
}

Condition Attachment::apply_faults(Engine& engine, const View::Device& device,
                                   std::span<const Rule> blows, Time now) {
    const Subject adapter = subject_of(device);
    const Condition condition = faults_.condition_of(adapter, now);
    bool is_fatal = false;
    for (const Rule& blow : blows) {
        if (blow.fault.kind != Fault::Kind::fatal || !blow.selects(adapter)) continue;
        blow.log_strike();
        is_fatal = true;
    }
    PortState& port = ports_.at(device.adapter.guid);
    if (is_fatal || (condition.is_removed && !port.condition().is_removed)) {
        engine.board().count(device.adapter.guid, Counter::injected_faults);
        port.fail();
    }
    // First, so that the count is there for a program that the event wakes.
    port.outages().see(now, is_outage(condition));
    port.outages().publish(engine.membership().folder().state(), device.adapter);
    port.set_condition(condition, device.adapter);
    port.set_limits(faults_.limits_of(adapter, now));
    return condition;
}

}  // namespace softhca::device
