#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "fabric/config/fault.hpp"
#include "fabric/config/process_name.hpp"
#include "fabric/config/test_log.hpp"
#include "fabric/faults/call_site.hpp"
#include "os/spin_lock.hpp"

namespace softhca::fabric {

/// Something that a process of a test does, once or more, and that a fault can select.
struct Activity {
    enum class Kind : std::uint8_t {
        call,      ///< of the verb `name`, from `site`
        requests,  ///< the frames of the operation `name`, in one direction of a QP
        frames,    ///< all frames of a QP that `nth` counts
        message,   ///< the connection message `name`, as it is sent
    };

    Kind kind = Kind::call;
    std::string name;
    std::uint32_t site = 0;
    std::uint32_t qp_index = 0;  ///< 0 for what is counted for the whole process
    Direction direction = Direction::out;

    auto operator<=>(const Activity&) const = default;
};

/// How often a process has done something so far, as the test's log stores it.
struct ActivityRecord {
    std::string process;  ///< its ProcessName
    Activity activity;
    std::uint64_t count = 0;
    /// For frames: how long the QP retries before a request fails. It is 0 if it never gives up.
    transport::Duration retry_time{};
    // These are for calls.
    std::uint32_t caller = 0;
    bool is_inside_rdmacm = false;
    std::string stack;  ///< only in the first record of a site

    std::string encode() const;
    static std::optional<ActivityRecord> decode(const std::string& entry);
};

/// Carries out the fault `record`, from which `softhca explore` learns what a test does. A process
/// may be killed at any time, so the counts are logged as they grow.
class Recorder {
public:
    Recorder(std::shared_ptr<const TestLog> log, const ProcessName& process)
        : log_(std::move(log)), process_(process.text()) {}

    /// The calling thread is inside that call.
    void note_call(std::string_view verb, std::uint32_t qp_index);
    void note(const Activity& activity, transport::Duration retry_time = {});

private:
    /// Returns the new count if it is to be logged, and otherwise 0.
    std::uint64_t count(const Activity& activity);
    void log_final_counts();

    std::shared_ptr<const TestLog> log_;
    std::string process_;
    os::SpinLock lock_;
    std::map<Activity, std::uint64_t> counts_ GUARDED_BY(lock_);
    std::set<Activity> unlogged_ GUARDED_BY(lock_);  ///< those whose last count was left out
    std::set<std::uint32_t> described_sites_ GUARDED_BY(lock_);
};

}  // namespace softhca::fabric
