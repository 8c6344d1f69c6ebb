#pragma once

#include <boost/intrusive/list.hpp>

#include <atomic>
#include <chrono>
#include <cstdint>

#include "device/memory/pinning/page_filter.hpp"
#include "device/memory/pinning/segment_index.hpp"
#include "os/function_ref.hpp"
#include "os/object_pool.hpp"
#include "os/read_mostly_lock.hpp"
#include "os/spin_lock.hpp"

namespace softhca::device {

/// Where a QP announces the pin whose addresses it is using right now, without a lock.
struct HazardPointer : boost::intrusive::list_base_hook<PinSegment::Unchecked> {
    std::atomic<const PinRecord*> pin = nullptr;
    std::uint64_t serial = 0;
};

/// Records where the bytes of all this process's pinned ranges are now.
///
/// The table is its own lock, which comes after every other. Whoever holds it neither allocates nor
/// frees, so a thread may wait for it even inside the program's allocator.
class CAPABILITY("mutex") PinTable {
public:
    using Selection = boost::intrusive::slist<
        PinSegment,
        boost::intrusive::member_hook<PinSegment, PinSegment::ListHook, &PinSegment::in_selection>>;
    using Accept = os::FunctionRef<bool(const PinSegment&)>;

    // Not analysed, since these are where the table stands in for `lock_`.
    void lock() ACQUIRE() NO_THREAD_SAFETY_ANALYSIS;
    void unlock() RELEASE() NO_THREAD_SAFETY_ANALYSIS {
        is_being_changed_ = false;
        lock_.unlock();
    }
    /// Releases the lock while `must_wait` holds, but for about `timeout` at most.
    void wait_while(os::FunctionRef<bool()> must_wait, std::chrono::milliseconds timeout)
        REQUIRES(this) NO_THREAD_SAFETY_ANALYSIS;

    PageFilter& filter() { return filter_; }
    bool is_empty() const { return pins_ == 0; }
    /// Whether this thread is in a fork. It must then not take the lock, whose holder may be a
    /// thread that the child does not have.
    bool is_forking_here() const { return forking_thread_ == os::thread_identity(); }
    /// Each of the program's memory calls holds this shared. Whoever holds it exclusively can check
    /// a page and then use it. It comes before the table's own lock.
    os::ReadMostlyLock& memory_calls() { return memory_calls_; }

    /// Returns false if there is no memory for it.
    bool add(PinRecord& pin, os::AddressRange range) EXCLUDES(this);
    void remove(PinRecord& pin) EXCLUDES(this);
    void add(HazardPointer& hazard) EXCLUDES(this);
    void remove(HazardPointer& hazard) EXCLUDES(this);
    /// Makes the shim report every free(), so that memory_calls() covers them all.
    void observe_every_free() EXCLUDES(this);

    /// False for what a child has inherited from a table that was being changed during the fork.
    bool knows(std::uint64_t serial) const REQUIRES(this) { return serial > forgotten_serial_; }
    bool holds(os::AddressRange range, Accept accept) REQUIRES(this) {
        return contents_.index.find(range, accept) != nullptr;
    }

    /// Visits the runs of pages within `pages` on which accepted segments lie. `visit` may change
    /// those segments.
    void for_each_run(os::AddressRange pages, Accept accept,
                      os::FunctionRef<void(os::AddressRange)> visit) REQUIRES(this);

    /// The accepted segments within `pages`, split where they cross its ends. Once it returns, no
    /// thread uses their pins without the lock.
    Selection select(os::AddressRange pages, Accept accept) REQUIRES(this);

    /// Lets the adapter use the selection's pins directly again, if they are as registered.
    void resume_direct_access(Selection& selection) REQUIRES(this);

    /// Every change of a segment goes through this, which keeps the index and the counts right.
    void update(PinSegment& segment, os::FunctionRef<void()> change) REQUIRES(this);
    /// Selects segments, updates each by `change`, and resumes direct access.
    void update_each(os::AddressRange pages, Accept accept,
                     os::FunctionRef<void(PinSegment&)> change) REQUIRES(this);

    /// Takes over the mapping `pages`. The caller is its first user. Null if there is no memory.
    ShadowPages* add_shadow(const ShadowPages& pages) REQUIRES(this);
    void release(ShadowPages& shadow) REQUIRES(this);

private:
    friend PinTable& pin_table();
    struct Contents {
        SegmentIndex index;
        os::ObjectPool<PinSegment> segments;
        os::ObjectPool<ShadowPages> shadows;
        boost::intrusive::list<HazardPointer> hazards;
        std::size_t backups = 0;
    };

    PinTable();

    Selection overlapping(os::AddressRange range, Accept accept) REQUIRES(this);
    /// Returns the part from `address` on. If there is no memory, it gives the whole segment up.
    PinSegment* split(PinSegment& segment, std::uintptr_t address) REQUIRES(this);
    void stop_direct_access(Selection& selection) REQUIRES(this);
    void discard_unused(os::AddressRange pages) REQUIRES(this);
    void adjust_filter() REQUIRES(this);
    void prepare_fork();
    // Not analysed, since it releases locks for threads that the child does not have.
    void start_in_child() NO_THREAD_SAFETY_ANALYSIS;

    PageFilter& filter_;
    os::SpinLock lock_;
    std::atomic<bool> is_being_changed_ = false;  ///< for a forked child to look at
    Contents contents_ GUARDED_BY(this);
    std::atomic<std::size_t> pins_ = 0;
    std::uint64_t forgotten_serial_ GUARDED_BY(this) = 0;
    bool observes_every_free_ GUARDED_BY(this) = false;
    std::atomic<std::uintptr_t> forking_thread_ = 0;
    os::ReadMostlyLock memory_calls_;
};

/// The table of this process. The first call allocates it.
PinTable& pin_table();

inline constexpr auto any_segment = [](const PinSegment&) { return true; };

}  // namespace softhca::device
