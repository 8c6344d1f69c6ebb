#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "device/clock.hpp"
#include "device/engine/engine.hpp"
#include "device/object_lock.hpp"
#include "fabric/faults/fault_rules.hpp"
#include "fabric/ipc/device_view.hpp"
#include "fabric/telemetry/outages.hpp"
#include "os/mutex.hpp"

namespace softhca::device {

inline fabric::FaultTarget fault_target_of(const fabric::DeviceView::Device& device) {
    return {&device.adapter, device.name};
}

/// Keeps a process's ports in step with its own faults, the fabric's faults, and the state of the
/// InfiniBand subnet. Faults on single frames are not applied here, but by each QP.
///
/// The fabric keeps its faults and its subnet in files. They are read, and the count of outages is
/// written, while traffic goes on. The object lock is held only to apply the result.
class ConfigMonitor {
public:
    /// It is called on the progress thread, with no lock held, when a device's condition changes.
    using Observer =
        std::function<void(const fabric::DeviceView::Device&, const fabric::Condition& before,
                           const fabric::Condition& now)>;

    ConfigMonitor(const fabric::Settings& settings, const fabric::DeviceView& view,
                  ObjectLock& object_lock, Clock clock);

    const fabric::FaultRules& faults() const { return faults_; }
    PortState& port_state(const fabric::Adapter& adapter) { return ports_.at(adapter.guid).state; }

    // These work whether or not an engine runs.

    /// The device's present condition under the faults.
    fabric::Condition condition_of(const fabric::DeviceView::Device& device)
        EXCLUDES(the_object_lock);
    /// The adapter's InfiniBand port as the daemon has it now.
    fabric::EndPort end_port_of(const fabric::Adapter& adapter) const;
    /// Warns once of the fabric's faults, since they are easily left over from an earlier run.
    void warn_of_fabric_faults();
    void add_observer(Observer observer);

    /// Brings the ports up to date for a new engine, which has no QPs yet.
    void start(Engine& engine) EXCLUDES(the_object_lock);
    /// Applies what has changed since the last call, raises the events, and tells the engine's QPs.
    /// Returns when a fault next begins or ends.
    transport::Time apply(Engine& engine) EXCLUDES(the_object_lock);
    /// Call this when the engine has stopped, after which no changes are announced.
    void stop() REQUIRES(mutex());

    os::Mutex& mutex() RETURN_CAPABILITY(mutex_) { return mutex_; }

private:
    struct Port {
        PortState state;
        // The monitor's mutex guards these.
        fabric::OutageWatch outages;
        bool is_in_outage = false;
    };

    /// One device's condition and limits at one moment.
    struct Step {
        const fabric::DeviceView::Device* device;
        fabric::Condition condition;
        fabric::Limits limits;
        bool is_fatal = false;
    };

    /// Unlike fabric::open_state_folder, it never throws: any failure gives an empty descriptor.
    os::Descriptor open_state_folder() const;
    void catch_up_without_engine() REQUIRES(mutex_);
    /// Appends a step for each device and each moment since the last call at which a fault began or
    /// ended, and then for the present. Returns whether a port has gone down or come up.
    bool trace_faults(transport::Time now, std::span<const fabric::Rule> one_shots,
                      std::vector<Step>& steps) REQUIRES(mutex_) REQUIRES_SHARED(the_object_lock);
    void publish_outages(const os::Descriptor& folder) REQUIRES(mutex_);
    std::unique_ptr<const fabric::SubnetState> read_subnet(const os::Descriptor& folder) const;
    void apply_subnet(std::unique_ptr<const fabric::SubnetState> subnet) REQUIRES(the_object_lock);
    void apply_step(Engine& engine, const Step& step) REQUIRES(the_object_lock);

    const fabric::Settings& settings_;
    const fabric::DeviceView& view_;
    ObjectLock& object_lock_;
    const Clock clock_;
    fabric::FaultRules faults_{settings_, view_.test_log, clock_.now()};
    std::map<std::uint64_t, Port> ports_;  ///< by GUID, for every device
    std::unique_ptr<const fabric::SubnetState> subnet_ GUARDED_BY(the_object_lock);
    std::atomic_flag has_warned_of_faults_;

    os::Mutex mutex_;
    bool has_engine_ GUARDED_BY(mutex_) = false;
    transport::Time traced_until_ GUARDED_BY(mutex_) = faults_.since();
    std::vector<Observer> observers_ GUARDED_BY(mutex_);
};

}  // namespace softhca::device
