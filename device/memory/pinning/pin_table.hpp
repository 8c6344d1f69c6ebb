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
struct HazardPointer : boost::intrusive::list_base_hook<Segment::Unchecked> {
    std::atomic<const PinRecord*> pin = nullptr;
    std::uint64_t serial = 0;
};

/// Where the bytes of all this process's pinned ranges are.
///
/// Its lock comes after every other, and whoever holds it neither allocates nor frees. So a thread
/// may wait for it even inside the program's allocator.
class PinTable {
public:
    using Selection = boost::intrusive::slist<
        Segment, boost::intrusive::member_hook<Segment, Segment::ListHook, &Segment::in_selection>>;
    using Accept = os::FunctionRef<bool(const Segment&)>;

    static PinTable& of_this_process();

    void lock();
    void unlock() {
        is_being_changed_ = false;
        lock_.unlock();
    }

    /// Lets go of the lock for as long as `must_wait` holds, but for about `patience` at most.
    void wait_while(os::FunctionRef<bool()> must_wait, std::chrono::milliseconds patience);

    // These need no lock.

    PageFilter& filter() { return filter_; }
    bool is_empty() const { return pins_ == 0; }
    /// From here on in a fork, the lock may belong to a thread that the child does not have.
    bool is_forking_here() const { return forking_thread_ == os::thread_identity(); }
    /// Each of the program's memory calls holds this shared. Whoever holds it alone can check a
    /// page and then use it. It comes before the table's own lock.
    os::ReadMostlyLock& memory_calls() { return memory_calls_; }

    // The rest need it.

    /// Returns false if there is no memory for it.
    bool add(PinRecord& pin, os::AddressRange range);
    void remove(PinRecord& pin);
    void add(HazardPointer& hazard);
    void remove(HazardPointer& hazard);
    /// False for what a child has inherited, if the table was being changed at the fork after all.
    bool knows(std::uint64_t serial) const { return serial > forgotten_serial_; }

    /// Has the shim tell of every free(), so that memory_calls() covers them all.
    void observe_every_free();

    bool holds(os::AddressRange range, Accept accept) {
        return contents_.index.find(range, accept) != nullptr;
    }

    /// Visits the runs of pages within `pages` on which accepted segments lie. It may change those.
    void for_each_run(os::AddressRange pages, Accept accept,
                      os::FunctionRef<void(os::AddressRange)> visit);

    /// The accepted segments within `pages`, split where they cross its ends. Once it returns, no
    /// thread uses their pins without the lock.
    Selection select(os::AddressRange pages, Accept accept);

    /// Lets the adapter use the selection's pins directly again, if they are as registered.
    static void resume_direct_access(Selection& selection);

    /// Every change of a segment goes through this, which keeps the index and the counts right.
    void update(Segment& segment, os::FunctionRef<void()> change);

    /// Takes over the mapping `pages`. The caller is its first user. Null if there is no memory.
    RetainedPages* retain(const RetainedPages& pages);
    void release(RetainedPages& retained);

private:
    struct Contents {
        SegmentIndex index;
        os::ObjectPool<Segment> segments;
        os::ObjectPool<RetainedPages> retained;
        boost::intrusive::list<HazardPointer> hazards;
        std::size_t backups = 0;
    };

    PinTable();

    Selection overlapping(os::AddressRange range, Accept accept);
    /// Returns the part from `address` on. If there is no memory, it gives the whole segment up.
    Segment* split(Segment& segment, std::uintptr_t address);
    void stop_direct_access(Selection& selection);
    void discard_unused(os::AddressRange pages);
    void adjust_filter();
    void prepare_fork();
    void start_in_child();

    PageFilter& filter_;
    os::SpinLock lock_;
    std::atomic<bool> is_being_changed_ = false;  ///< for a forked child to look at
    Contents contents_;
    std::atomic<std::size_t> pins_ = 0;
    std::uint64_t forgotten_serial_ = 0;
    bool observes_every_free_ = false;
    std::atomic<std::uintptr_t> forking_thread_ = 0;
    os::ReadMostlyLock memory_calls_;
};

inline constexpr auto any_segment = [](const Segment&) { return true; };

}  // namespace softhca::device
