#include "daemon/router/program_filter.hpp"

#include <algorithm>

#include "os/error.hpp"
#include "os/log.hpp"

namespace softhca::daemon {
namespace {

using fabric::Direction;
using fabric::Fault;
using fabric::Rule;

/// The comment for the capture, or nothing if the frame is not blocked.
std::string_view reason_to_block(const fabric::Condition& condition, const MadFrame& frame) {
    if (condition.is_port_down) return "fault: the port is down";
    if (condition.address) return "fault: the adapter has another address";
    if (condition.is_removed && !frame.is_teardown) return "fault: the device is removed";
    return {};
}

}  // namespace

ProgramFilter::ProgramFilter(fabric::QpType type, const fabric::ProcessName& process,
                             os::Descriptor capture)
    : type_(type), process_(process) {
    try {
        if (capture) capture_.emplace(std::move(capture));
    } catch (const os::Error& error) {  // the file has been overwritten, but the program goes on
        os::warn(error.what());
    }
}

void ProgramFilter::add_device(const fabric::Adapter& adapter, std::string_view device_name) {
    Device& device = devices_[adapter.guid];
    if (!device.injector) device.name = device_name;
    device_for(adapter);
}

ProgramFilter::Device& ProgramFilter::device_for(const fabric::Adapter& adapter) {
    Device& device = devices_[adapter.guid];
    if (!device.injector) {
        device.adapter = adapter;
        device.injector.emplace(
            fabric::FaultTarget{&device.adapter, device.name, transport::mad::gsi_qp, 0, type_});
    }
    return device;
}

void ProgramFilter::add_fault(const fabric::cm::ProgramFault& fault) {
    const Time since{Duration(fault.since)};
    for (Fault& parsed : fabric::parse_faults(fault.spec.view()))
        adopt({std::move(parsed), fault.seed, since});
    select_frame_rules();
}

void ProgramFilter::set_test_log(const std::shared_ptr<const fabric::TestLog>& log) {
    test_log_ = log;
    for (Rule& rule : rules_) rule.report_to(log, process_);
    select_frame_rules();
}

void ProgramFilter::set_reported(const fabric::cm::DeviceCondition& report) {
    if (const auto found = devices_.find(report.guid); found != devices_.end())
        found->second.reported = report;
}

// The rules that remain in the list are kept, since each program counts its own hits in them.
void ProgramFilter::set_fabric_rules(std::span<const Rule> fabric, std::uint64_t generation) {
    if (std::exchange(generation_, generation) == generation) return;
    const auto identity = [](const Rule& rule) { return std::pair(rule.id, rule.since); };
    std::erase_if(rules_, [&](const Rule& rule) {
        return rule.id != 0 && std::ranges::count(fabric, identity(rule), identity) == 0;
    });
    for (const Rule& rule : fabric) {
        if (std::ranges::count(rules_, identity(rule), identity) == 0)
            adopt({rule.fault, rule.seed, rule.since, rule.id});
    }
    select_frame_rules();
}

void ProgramFilter::adopt(Rule rule) {
    if (!rule.fault.applies_to(process_)) return;
    rule.report_to(test_log_, process_);
    rules_.push_back(std::move(rule));
}

void ProgramFilter::select_frame_rules() {
    frame_rules_.clear();
    std::ranges::copy_if(rules_, std::back_inserter(frame_rules_), [](const Rule& rule) {
        return rule.recorder ||
               (rule.fault.affects_frames() && rule.fault.kind != Fault::Kind::rnr);
    });
}

// The process reports the faults that its QPs' frames have triggered, since the daemon does not see
// those frames.
fabric::Condition ProgramFilter::condition_of(const fabric::Adapter& adapter, Time now) {
    const Device& device = device_for(adapter);
    fabric::Condition condition = condition_under(rules_, {&device.adapter, device.name}, now);
    condition.is_port_down |= device.reported.is_port_down != 0;
    condition.is_removed |= device.reported.is_removed != 0;
    if (!device.reported.address.is_unspecified()) condition.address = device.reported.address;
    return condition;
}

std::optional<fabric::FaultActions> ProgramFilter::apply(const fabric::Adapter& adapter,
                                                         MadFrame& frame, Time now) {
    if (const auto cause = reason_to_block(condition_of(adapter, now), frame); !cause.empty()) {
        capture(adapter, frame, cause, 1);
        return std::nullopt;
    }

    fabric::FaultActions actions;
    transport::Frame parsed;
    // Even with no rule left, the injector keeps this frame behind one that it has delayed.
    if (parse_frame(frame.wire_bytes(), parsed) == transport::ParseResult::valid) {
        const auto& peer = frame.direction == Direction::out ? frame.recipient : frame.sender;
        actions = device_for(adapter).injector->apply(frame_rules_, frame.direction, parsed,
                                                      frame.bytes, peer, now);
    }
    frame.is_corrupt |= actions.has(Fault::Kind::corrupt);
    capture(adapter, frame, actions.comment(), actions.copies());
    return actions;
}

void ProgramFilter::capture(const fabric::Adapter& adapter, MadFrame& frame,
                            std::string_view comment, unsigned copies) {
    // If both ends share a capture, the frame is recorded again only if a fault hits it on arrival.
    if (!capture_ || (frame.captured_in == capture_->identity() && comment.empty())) return;
    frame.captured_in = capture_->identity();
    while (copies-- > 0) capture_->record(adapter, frame.direction, frame.wire_bytes(), comment);
}

}  // namespace softhca::daemon
