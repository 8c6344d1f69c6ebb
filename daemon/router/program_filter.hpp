#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "fabric/faults/fault_injector.hpp"
#include "fabric/ipc/cm_protocol.hpp"
#include "fabric/telemetry/capture.hpp"
#include "transport/mad/datagram.hpp"

namespace softhca::fabric {

/// A frame that leaves or reaches an adapter's QP 0 or QP 1.
struct Transit {
    device::Direction direction = device::Direction::out;
    transport::mad::Datagram datagram;
    std::vector<std::uint8_t> frame;
    transport::IpAddress peer;     ///< as faults name the other adapter, which an LRH does not
    bool is_leave_taking = false;  ///< so it still passes when the device is removed
    bool is_corrupt = false;
    std::uint64_t captured_in = 0;  ///< the identity of the sender's capture
};

/// How a frame goes on.
struct Passage {
    unsigned copies = 1;
    transport::Time due = transport::at_once;
    bool is_hit = false;  ///< by a fault
};

/// The management QPs as one program has them: under its own faults and the fabric's, and with its
/// capture. It may outlive the process, for as long as the daemon speaks for it.
class Program {
public:
    /// Faults take its frames for those of a QP of this `type`.
    explicit Program(device::QpType type, os::Descriptor capture = {});
    Program(const Program&) = delete;

    bool has_capture() const { return capture_.has_value(); }
    /// Tells what the program calls an adapter.
    void name(const device::Adapter& adapter, std::string_view device_name);
    void add(const device::cm::OwnFault& fault);
    /// From now on, the faults that strike its frames are entered there.
    void log_strikes(const std::shared_ptr<const device::TestLog>& log);
    void note(const device::cm::DeviceCondition& report);
    /// Takes on the fabric's rules, unless it has this `edition` of them.
    void follow(std::span<const device::Rule> fabric, std::uint64_t edition);

    device::Condition condition_of(const device::Adapter& adapter, transport::Time now);
    /// Judges the frame, and captures it.
    Passage pass(const device::Adapter& adapter, Transit& transit, transport::Time now);

private:
    struct Device {
        std::string name;
        device::Adapter adapter;
        std::optional<device::FrameJudge> judge;
        device::cm::DeviceCondition reported;
        std::array<transport::Time, 2> delayed_until{};  ///< in each direction
    };

    Device& device_for(const device::Adapter& adapter);
    void sort_rules();
    void capture(const device::Adapter& adapter, Transit& transit, std::string_view comment,
                 unsigned copies);

    device::QpType type_;
    std::map<std::uint64_t, Device> devices_;  ///< by GUID
    std::optional<device::Capture> capture_;
    std::shared_ptr<const device::TestLog> test_log_;
    std::vector<device::Rule> rules_;
    std::vector<device::Rule> frame_rules_;  ///< those of `rules_` that can befall a MAD
    std::uint64_t edition_ = 0;
};

}  // namespace softhca::fabric
