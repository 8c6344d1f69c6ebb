#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "device/client/view.hpp"
#include "device/engine/engine.hpp"
#include "os/read_mostly_lock.hpp"

namespace softhca::device {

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

    /// How many forks lie between the program's start and this process.
    static unsigned fork_generation();

private:
    static void install_process_handlers();
    static void linger_at_exit();
    Engine& start_engine(const Adapter& adapter);
    void stop_engine();
    void report_drops() const;

    const Settings settings_;
    const View view_;
    std::mutex lifetime_;  ///< of the engine; taken before `tables_`
    unsigned users_ = 0;
    bool holds_ports_ = false;
    std::atomic<unsigned> holding_generation_ = -1;
    std::map<std::uint64_t, PortState> ports_;  ///< by GUID, for every device
    std::unique_ptr<Engine> engine_;
    os::ReadMostlyLock tables_;
};

}  // namespace softhca::device
