#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "device/engine/engine.hpp"
#include "fabric/faults/fault_rules.hpp"
#include "fabric/ipc/device_view.hpp"
#include "fabric/telemetry/capture.hpp"
#include "os/read_mostly_lock.hpp"

namespace softhca::device {

class XrcDomain;

inline Subject subject_of(const View::Device& device) {
    return {&device.adapter, device.name};
}

/// What ties a process to a fabric: the devices that it sees and, while one is open, its engine.
///
/// A forked child leaves the engine to its parent, along with the QPs. All else that it inherits is
/// plain memory and goes on working, with a new engine once that is needed.
class Attachment {
public:
    explicit Attachment(Settings settings);
    Attachment(const Attachment&) = delete;
    ~Attachment();

    const Settings& settings() const { return settings_; }
    const View& view() const { return view_; }
    /// See Engine for the rules.
    os::ReadMostlyLock& tables() { return tables_; }

    /// Counts a context in, whose port events go to `events`.
    void open(const Adapter& adapter, EventQueue& events);
    void close(const Adapter& adapter, EventQueue& events);
    /// Keeps all ports open from now on: rdma_cm listens before any device has been opened.
    /// A forked child has to ask again.
    void hold_ports();
    const PortState& port_state(const Adapter& adapter) const { return ports_.at(adapter.guid); }

    /// Starts the engine if need be. The caller has a context open, and does not hold the lock.
    Engine& engine_for(const Adapter& adapter);
    /// The caller holds the lock.
    Engine* running_engine() const { return engine_.get(); }

    /// What is published of any QP of the fabric. The caller has a context open, and no lock.
    std::optional<QpRecord> look_up(std::uint32_t qpn);
    /// The adapter's InfiniBand port as the daemon has it now, whether or not an engine runs.
    EndPort end_port_of(const Adapter& adapter) const;
    /// The XRC domains that files stand for in this process. The tables' lock guards it.
    std::map<std::uint64_t, std::weak_ptr<XrcDomain>>& xrc_domains() { return xrc_domains_; }
    /// Null unless frames are captured.
    Capture* capture() { return capture_ ? &*capture_ : nullptr; }

    const RuleBook& faults() const { return faults_; }
    std::uint64_t seed() const { return faults_.seed(); }
    transport::Time since() const { return faults_.since(); }
    // These take the lock themselves.
    Condition condition_of(const View::Device& device);
    /// Says which faults the fabric has, as they are easily left over from another run. Once only.
    void tell_of_fabric_faults();
    /// Is called on the progress thread, with no lock held, when a device's condition has changed.
    using Observer =
        std::function<void(const View::Device&, const Condition& before, const Condition& now)>;
    void observe(Observer observer);
    /// Throws if a fault has this call fail.
    void check_call(std::string_view verb, const View::Device& device);

    /// How many forks lie between the program's start and this process.
    static unsigned fork_generation();

private:
    static void install_process_handlers();
    static void linger_at_exit();
    Engine& start_engine(const Adapter& adapter);
    void stop_engine();
    void report_drops() const;

    // attachment_review.cpp
    os::Descriptor open_state_folder() const;
    void apply_subnet(const Engine& engine);
    void catch_up_without_engine();
    /// Counts the outages that faults have brought while no engine was looking.
    void replay_outages(const os::Descriptor& folder, transport::Time now);
    void first_review(Engine& engine);
    /// Returns when it is to be called again.
    transport::Time review(Engine& engine);
    Condition apply_faults(Engine& engine, const View::Device& device, std::span<const Rule> blows,
                           transport::Time now);

    const Settings settings_;
    const View view_;
    RuleBook faults_{settings_, view_.test_log};
    std::atomic_flag has_told_of_faults_;
    transport::Time last_review_;
    std::unique_ptr<const SubnetState> subnet_;
    std::vector<Observer> observers_;
    std::optional<Capture> capture_;
    std::mutex lifetime_;  ///< of the engine; taken before `tables_`
    unsigned users_ = 0;
    bool holds_ports_ = false;
    std::atomic<unsigned> holding_generation_ = -1;
    std::map<std::uint64_t, PortState> ports_;  ///< by GUID, for every device
    std::map<std::uint64_t, std::weak_ptr<XrcDomain>> xrc_domains_;
    /// For the engine of a forked child, which may change its root before it needs one.
    std::optional<FabricFolder> inherited_folder_;
    std::unique_ptr<Engine> engine_;
    os::ReadMostlyLock tables_;
};

}  // namespace softhca::device
