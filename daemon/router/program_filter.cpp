#include "daemon/router/program_filter.hpp"

#include <algorithm>

#include "os/error.hpp"
#include "os/log.hpp"

namespace softhca::fabric {
namespace {

using device::Direction;
using device::Fault;
using device::Rule;

/// Empty if the frame gets through.
std::string_view obstacle(const device::Condition& condition, const Transit& transit) {
    if (condition.is_port_down) return "fault: the port is down";
    if (condition.address) return "fault: the adapter has another address";
    if (condition.is_removed && !transit.is_leave_taking) return "fault: the device is removed";
    return {};
}

}  // namespace

Program::Program(device::QpType type, os::Descriptor capture) : type_(type) {
    try {
        if (capture) capture_.emplace(std::move(capture));
    } catch (const os::Error& error) {  // the file has been overwritten, but the program goes on
        os::warn(error.what());
    }
}

void Program::name(const device::Adapter& adapter, std::string_view device_name) {
    Device& device = devices_[adapter.guid];
    if (!device.judge) device.name = device_name;
    device_for(adapter);
}

Program::Device& Program::device_for(const device::Adapter& adapter) {
    Device& device = devices_[adapter.guid];
    if (!device.judge) {
        device.adapter = adapter;
        device.judge.emplace(
            device::Subject{&device.adapter, device.name, transport::mad::gsi_qp, 0, type_});
    }
    return device;
}

void Program::add(const device::cm::OwnFault& fault) {
    const transport::Time since{transport::Duration(fault.since)};
    for (Fault& parsed : device::parse_faults(fault.spec.view()))
        rules_.push_back({std::move(parsed), fault.seed, since, 0, test_log_});
    sort_rules();
}

void Program::log_strikes(const std::shared_ptr<const device::TestLog>& log) {
    test_log_ = log;
    for (Rule& rule : rules_) rule.test_log = log;
    sort_rules();
}

void Program::note(const device::cm::DeviceCondition& report) {
    if (const auto found = devices_.find(report.guid); found != devices_.end())
        found->second.reported = report;
}

// Each program counts its own hits, and goes on counting when the list changes.
void Program::follow(std::span<const Rule> fabric, std::uint64_t edition) {
    if (std::exchange(edition_, edition) == edition) return;
    const auto identity = [](const Rule& rule) { return std::pair(rule.id, rule.since); };
    std::erase_if(rules_, [&](const Rule& rule) {
        return rule.id != 0 && std::ranges::count(fabric, identity(rule), identity) == 0;
    });
    for (const Rule& rule : fabric) {
        if (std::ranges::count(rules_, identity(rule), identity) == 0)
            rules_.push_back({rule.fault, rule.seed, rule.since, rule.id, test_log_});
    }
    sort_rules();
}

void Program::sort_rules() {
    frame_rules_.clear();
    std::ranges::copy_if(rules_, std::back_inserter(frame_rules_), [](const Rule& rule) {
        return rule.fault.befalls_frames() && rule.fault.kind != Fault::Kind::rnr;
    });
}

// Only the process knows what its QPs' frames have set off, and only while it has a device open.
device::Condition Program::condition_of(const device::Adapter& adapter, transport::Time now) {
    const Device& device = device_for(adapter);
    device::Condition condition = condition_under(rules_, {&device.adapter, device.name}, now);
    condition.is_port_down |= device.reported.is_port_down != 0;
    condition.is_removed |= device.reported.is_removed != 0;
    if (!device.reported.address.is_unspecified()) condition.address = device.reported.address;
    return condition;
}

Passage Program::pass(const device::Adapter& adapter, Transit& transit, transport::Time now) {
    if (const auto cause = obstacle(condition_of(adapter, now), transit); !cause.empty()) {
        capture(adapter, transit, cause, 1);
        return {.copies = 0, .is_hit = true};
    }

    Device& device = device_for(adapter);
    device::Fate fate;
    transport::Frame frame;
    if (!frame_rules_.empty() && parse_frame(transit.frame, frame) == transport::Verdict::sound)
        fate = device.judge->judge(frame_rules_, transit.direction, frame, transit.peer, now);
    if (fate.has(Fault::Kind::corrupt)) {
        device::corrupt(transit.frame);
        transit.is_corrupt = true;
    }
    Passage passage{.copies = fate.is_lost()                     ? 0U
                              : fate.has(Fault::Kind::duplicate) ? 2U
                                                                 : 1U,
                    .is_hit = fate.is_mishap()};
    capture(adapter, transit, fate.comment(), std::max(passage.copies, 1U));
    if (passage.copies == 0) return passage;

    transport::Time& in_line = device.delayed_until[static_cast<std::size_t>(transit.direction)];
    in_line = std::max(in_line, now + fate.time_of(Fault::Kind::delay));
    const transport::Time due = in_line + fate.time_of(Fault::Kind::reorder);
    if (due > now) passage.due = due;
    return passage;
}

void Program::capture(const device::Adapter& adapter, Transit& transit, std::string_view comment,
                      unsigned copies) {
    if (!capture_ || (transit.captured_in == capture_->identity() && comment.empty())) return;
    transit.captured_in = capture_->identity();
    while (copies-- > 0) capture_->record(adapter, transit.direction, transit.frame, comment);
}

}  // namespace softhca::fabric
