#include "fabric/faults/recorder.hpp"

#include <bit>
#include <iterator>
#include <sstream>

#include "os/text.hpp"

namespace softhca::fabric {
namespace {

/// Leaves out ever more of the large counts, but none that is 2% above the last one.
bool is_worth_logging(std::uint64_t count) {
    constexpr int significant_bits = 7;
    return static_cast<int>(std::bit_width(count)) - std::countr_zero(count) <= significant_bits;
}

}  // namespace

std::string ActivityRecord::encode() const {
    return os::text(process, ' ', static_cast<int>(activity.kind), ' ', activity.name, ' ',
                    activity.site, ' ', activity.qp_index, ' ',
                    static_cast<int>(activity.direction), ' ', count, ' ', retry_time.count(), ' ',
                    caller, ' ', is_inside_rdmacm, '\n', stack);
}

std::optional<ActivityRecord> ActivityRecord::decode(const std::string& entry) {
    std::istringstream fields(entry);
    ActivityRecord record;
    Activity& activity = record.activity;
    int kind = 0;
    int direction = 0;
    transport::Duration::rep retry_time = 0;
    fields >> record.process >> kind >> activity.name >> activity.site >> activity.qp_index >>
        direction >> record.count >> retry_time >> record.caller >> record.is_inside_rdmacm;
    if (fields.get() != '\n') return std::nullopt;
    activity.kind = static_cast<Activity::Kind>(kind);
    activity.direction = static_cast<Direction>(direction);
    record.retry_time = transport::Duration(retry_time);
    record.stack.assign(std::istreambuf_iterator(fields), {});
    return record;
}

void Recorder::note_call(std::string_view verb, std::uint32_t qp_index) {
    if (verb == "ibv_destroy_qp") log_final_counts();
    const CallSite site = CallSite::current();
    const Activity call{Activity::Kind::call, std::string(verb), site.id, qp_index};
    ActivityRecord record{.process = process_, .activity = call, .count = count(call)};
    if (record.count == 0) return;

    os::UniqueLock lock(lock_);
    const bool is_new = described_sites_.insert(site.id).second;
    lock.unlock();
    record.caller = site.caller;
    record.is_inside_rdmacm = site.is_inside_rdmacm;
    if (is_new) record.stack = CallSite::describe_current();
    log_->add(TestLog::Kind::activity, record.encode());
}

void Recorder::note(const Activity& activity, transport::Duration retry_time) {
    if (const std::uint64_t so_far = count(activity)) {
        log_->add(TestLog::Kind::activity,
                  ActivityRecord{process_, activity, so_far, retry_time}.encode());
    }
}

std::uint64_t Recorder::count(const Activity& activity) {
    const os::LockGuard lock(lock_);
    const std::uint64_t so_far = ++counts_[activity];
    if (is_worth_logging(so_far)) return so_far;
    unlogged_.insert(activity);
    return 0;
}

void Recorder::log_final_counts() {
    const os::LockGuard lock(lock_);
    for (const Activity& activity : std::exchange(unlogged_, {})) {
        log_->add(TestLog::Kind::activity,
                  ActivityRecord{process_, activity, counts_[activity]}.encode());
    }
}

}  // namespace softhca::fabric
