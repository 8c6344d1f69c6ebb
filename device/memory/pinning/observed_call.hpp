#pragma once

#include <cerrno>
#include <mutex>

#include "device/memory/pinning/pin_table.hpp"
#include "os/signal_deferral.hpp"

namespace softhca::device {

/// One of the program's memory calls, from before the real call until after it.
class ObservedCall {
public:
    explicit ObservedCall(PinTable& table) : table_(table) {
        if (is_safe_ && thread_.memory_calls++ == 0) table_.memory_calls().lock_shared();
    }

    ObservedCall(const ObservedCall&) = delete;

    ~ObservedCall() {
        if (is_safe_ && --thread_.memory_calls == 0) table_.memory_calls().unlock_shared();
    }

    bool may_concern(os::AddressRange range) const {
        return is_safe_ && !table_.is_empty() && table_.filter().may_overlap(range);
    }

    bool may_concern_any() const { return is_safe_ && !table_.is_empty(); }

    /// Runs `step` under the table's lock, and hides what it does to errno.
    template <typename Step>
    void locked(Step step) const {
        const int saved = errno;
        const os::SignalDeferral deferral;
        const std::lock_guard lock(table_);
        thread_.holds_pin_table = true;
        step();
        thread_.holds_pin_table = false;
        errno = saved;
    }

    /// Another thread may get the same addresses, and register them, as soon as the real call has
    /// freed them. What we find after that call concerns only the pins from before it.
    bool was_there_before(const Segment& segment) const { return segment.pin->serial <= serial_; }

private:
    PinTable& table_;
    os::ThreadState& thread_ = *os::ThreadState::current();
    /// A hook below ours may come back to us while we hold the lock, by way of syscall().
    const bool is_safe_ = !thread_.holds_pin_table && !table_.is_forking_here();
    const std::uint64_t serial_ = table_.filter().last_serial();
};

}  // namespace softhca::device
