#pragma once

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

    /// Counts a context in. Returns the adapter's active MTU.
    std::uint32_t open(const Adapter& adapter);
    void close();

    /// Starts the engine if need be. The caller has a context open, and does not hold the lock.
    Engine& engine_for(const Adapter& adapter);
    /// The caller holds the lock.
    Engine* running_engine() const { return engine_.get(); }

    /// How many forks lie between the program's start and this process.
    static unsigned fork_generation();

private:
    static void install_process_handlers();
    Engine& start_engine();
    void stop_engine();

    const Settings settings_;
    const View view_;
    std::mutex lifetime_;  ///< of the engine; taken before `tables_`
    unsigned contexts_ = 0;
    std::unique_ptr<Engine> engine_;
    os::ReadMostlyLock tables_;
};

}  // namespace softhca::device
