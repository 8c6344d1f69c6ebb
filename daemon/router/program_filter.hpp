#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemon/core/event_loop.hpp"
#include "fabric/faults/fault_injector.hpp"
#include "fabric/ipc/cm_protocol.hpp"
#include "fabric/telemetry/capture.hpp"
#include "transport/mad/message.hpp"

namespace softhca::daemon {

using transport::mad::Datagram;

/// A frame that leaves or reaches an adapter's QP 0 or QP 1.
struct MadFrame {
    fabric::Direction direction = fabric::Direction::out;
    Datagram datagram;
    std::vector<std::uint8_t> bytes;  ///< empty until wire_bytes() is called
    // The addresses by which faults select the two adapters. An LRH has none.
    transport::IpAddress sender;
    transport::IpAddress recipient;
    transport::mad::AgentId agent = 0;  ///< the umad agent that has sent it, if any
    bool is_teardown = false;  ///< it closes a connection, and passes even if the device is removed
    bool is_corrupt = false;
    std::uint64_t captured_in = 0;  ///< the identity of the last capture that recorded it

    static MadFrame received(const Datagram& arrived, transport::Bytes wire = {}) {
        return {fabric::Direction::in, arrived, {wire.begin(), wire.end()}, arrived.header.source};
    }
    transport::MutableBytes wire_bytes() {
        if (bytes.empty()) bytes = wrap(datagram);
        return bytes;
    }
};

/// Applies one program's faults, and the fabric's, to the program's MADs, and writes them to its
/// capture. It outlives the process while the daemon still closes the process's connections.
class ProgramFilter {
public:
    /// For a fault's selectors, the frames come from a QP of this `type`.
    explicit ProgramFilter(fabric::QpType type, const fabric::ProcessName& process = {},
                           os::Descriptor capture = {});
    ProgramFilter(const ProgramFilter&) = delete;

    bool has_capture() const { return capture_.has_value(); }
    /// Records the program's name for an adapter, by which a fault may select it.
    void add_device(const fabric::Adapter& adapter, std::string_view device_name);
    void add_fault(const fabric::cm::ProgramFault& fault);
    /// From now on, the faults that hit the program's frames are written to `log`.
    void set_test_log(const std::shared_ptr<const fabric::TestLog>& log);
    void set_reported(const fabric::cm::DeviceCondition& report);
    /// Replaces the fabric's rules, unless it has this `generation` of them.
    void set_fabric_rules(std::span<const fabric::Rule> fabric, std::uint64_t generation);

    fabric::Condition condition_of(const fabric::Adapter& adapter, Time now);
    /// Applies the faults to the frame, and captures it. Empty if an outage of the adapter blocks
    /// the frame. The actions point to the rules, so use them before the rules change.
    std::optional<fabric::FaultActions> apply(const fabric::Adapter& adapter, MadFrame& frame,
                                              Time now);

private:
    struct Device {
        std::string name;
        fabric::Adapter adapter;
        std::optional<fabric::FaultInjector> injector;
        fabric::cm::DeviceCondition reported;
    };

    Device& device_for(const fabric::Adapter& adapter);
    /// Adds the rule, unless it is for other processes.
    void adopt(fabric::Rule rule);
    void select_frame_rules();
    void capture(const fabric::Adapter& adapter, MadFrame& frame, std::string_view comment,
                 unsigned copies);

    fabric::QpType type_;
    fabric::ProcessName process_;
    std::map<std::uint64_t, Device> devices_;  ///< by GUID
    std::optional<fabric::Capture> capture_;
    std::shared_ptr<const fabric::TestLog> test_log_;
    std::vector<fabric::Rule> rules_;
    std::vector<fabric::Rule> frame_rules_;  ///< those of `rules_` that apply to a MAD
    std::uint64_t generation_ = 0;
};

}  // namespace softhca::daemon
