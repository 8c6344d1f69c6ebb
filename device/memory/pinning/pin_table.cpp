#include "device/memory/pinning/pin_table.hpp"

#include <linux/membarrier.h>

#include "device/fork.hpp"
#include "os/direct_syscall.hpp"
#include "os/sleep.hpp"
#include "os/thread_state.hpp"

namespace softhca::device {
namespace {

/// In static storage, where its zeros cost no memory.
constinit PageFilter process_filter;

/// Has every other thread execute a memory barrier, which spares the data path one of its own.
void fence_all_threads() {
    const auto membarrier = [](int command) {
        return os::direct_syscall(SYS_membarrier, command, 0);
    };
    if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0) return;
    // Registering takes milliseconds, so only a process that needs the barrier does it.
    membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0) return;
    // A sandbox refuses membarrier. Sleep instead, since no processor delays a store this long.
    os::sleep_briefly(std::chrono::milliseconds(1));
}

}  // namespace

PinTable& pin_table() {
    static auto& table = *new PinTable;  // never destroyed: free() is called until the very end
    return table;
}

PinTable::PinTable() : filter_(process_filter) {
    adjust_filter();
    static constexpr ForkHandler handler{.prepare = [] { pin_table().prepare_fork(); },
                                         .in_parent = [] { pin_table().forking_thread_ = 0; },
                                         .in_child = [] { pin_table().start_in_child(); }};
    set_fork_handler(ForkStage::pin_table, handler);
}

// A child must not inherit the table in mid-change, so other threads wait during a fork. The wait
// has a time-out, since such a thread may hold a lock of the allocator's that the fork needs.
void PinTable::lock() {
    lock_.lock();
    is_being_changed_ = true;
    if (forking_thread_ != 0 && !is_forking_here()) [[unlikely]]
        wait_while([this] { return forking_thread_ != 0; }, std::chrono::milliseconds(500));
}

// It counts pauses and reads no clock, since the whole process may have been stopped meanwhile.
void PinTable::wait_while(os::FunctionRef<bool()> must_wait, std::chrono::milliseconds timeout) {
    constexpr std::chrono::microseconds pause(200);
    for (auto pauses = timeout / pause; pauses > 0 && must_wait(); --pauses) {
        unlock();
        os::sleep_briefly(pause);
        lock_.lock();
        is_being_changed_ = true;
    }
}

void PinTable::prepare_fork() {
    forking_thread_ = os::thread_identity();
    const os::LockGuard wait_for_holder(lock_);
}

void PinTable::start_in_child() {
    if (is_being_changed_) {
        std::construct_at(&contents_);
        forgotten_serial_ = filter_.last_serial();
        pins_ = 0;
    }
    unlock();
    memory_calls_.reset();
    // A signal handler may have forked from inside a memory call.
    const os::ThreadState* thread = os::ThreadState::current();
    if (thread != nullptr && thread->memory_calls > 0) memory_calls_.lock_shared();
    forking_thread_ = 0;
}

// Pins

bool PinTable::add(PinRecord& pin, os::AddressRange range) {
    assert(!range.empty());
    const os::LockGuard lock(*this);
    PinSegment* segment = contents_.segments.create(PinSegment{.pin = &pin, .registered = range});
    if (segment == nullptr) return false;
    pin.serial = filter_.next_serial();
    pin.segments.insert(*segment);
    pin.changed_segments = 1;  // `current` is still empty
    update(*segment, [&] {
        segment->current = range;
        segment->may_vanish = pin.is_checked;
    });
    pin.is_direct = !pin.is_checked;
    ++pins_;
    return true;
}

void PinTable::remove(PinRecord& pin) {
    const os::LockGuard lock(*this);
    if (!knows(pin.serial)) return;
    pin.segments.clear_and_dispose([&](PinSegment* segment) REQUIRES(this) {
        update(*segment, [&] {
            segment->current = {};
            segment->shadow = nullptr;
        });
        contents_.segments.destroy(*segment);
    });
    --pins_;
}

void PinTable::add(HazardPointer& hazard) {
    const os::LockGuard lock(*this);
    hazard.serial = filter_.next_serial();
    contents_.hazards.push_back(hazard);
}

void PinTable::remove(HazardPointer& hazard) {
    const os::LockGuard lock(*this);
    if (knows(hazard.serial)) contents_.hazards.erase(contents_.hazards.iterator_to(hazard));
}

void PinTable::observe_every_free() {
    const os::LockGuard lock(*this);
    observes_every_free_ = true;
    adjust_filter();
}

void PinTable::adjust_filter() {
    // Pages with a backup vanish when glibc shrinks its heap. Freeing any block can make it do so,
    // unless the block fits a fast bin.
    constexpr std::size_t largest_fast_block = 120;
    if (observes_every_free_) return filter_.ignore_up_to(0);
    filter_.ignore_up_to(contents_.backups > 0 ? largest_fast_block : PageFilter::small_block);
}

// Segments

PinTable::Selection PinTable::overlapping(os::AddressRange range, Accept accept) {
    Selection found;
    contents_.index.find(range, [&](PinSegment& segment) {
        if (!segment.is_moved_by_another_thread() && accept(segment)) found.push_front(segment);
        return false;
    });
    return found;
}

void PinTable::for_each_run(os::AddressRange pages, Accept accept,
                            os::FunctionRef<void(os::AddressRange)> visit) {
    Selection rest = overlapping(pages, accept);
    rest.sort(
        [](const PinSegment& a, const PinSegment& b) { return a.current.start < b.current.start; });
    while (!rest.empty()) {
        // A run's segments leave the list before the visit, which may select them again.
        os::AddressRange run = rest.front().current.pages();
        for (; !rest.empty() && rest.front().current.pages().start <= run.end; rest.pop_front())
            run = run | rest.front().current.pages();
        visit(run & pages);
    }
}

PinTable::Selection PinTable::select(os::AddressRange pages, Accept accept) {
    Selection found = overlapping(pages, accept);
    stop_direct_access(found);

    Selection selection;
    while (!found.empty()) {
        PinSegment* segment = &found.front();
        found.pop_front();
        if (segment->current.start < pages.start) segment = split(*segment, pages.start);
        if (segment == nullptr) continue;
        if (segment->current.end <= pages.end || split(*segment, pages.end) != nullptr)
            selection.push_front(*segment);
    }
    return selection;
}

PinSegment* PinTable::split(PinSegment& segment, std::uintptr_t address) {
    assert(segment.current.start < address && address < segment.current.end);
    PinSegment* rest = contents_.segments.create(segment);
    if (rest == nullptr) {
        update(segment, [&] { segment.current = {}; });
        return nullptr;
    }
    filter_.split_at(address);
    contents_.index.erase(segment);
    segment.registered.end = rest->registered.start += address - segment.current.start;
    segment.current.end = rest->current.start = address;
    contents_.index.insert(segment);
    contents_.index.insert(*rest);
    segment.pin->segments.insert(*rest);
    if (!rest->is_as_registered()) ++segment.pin->changed_segments;
    if (rest->shadow != nullptr) ++rest->shadow->users;
    return rest;
}

void PinTable::update(PinSegment& segment, os::FunctionRef<void()> change) {
    const PinSegment before = segment;
    if (!before.current.empty()) contents_.index.erase(segment);
    change();
    if (!segment.current.empty()) contents_.index.insert(segment);
    if (!before.is_as_registered()) --segment.pin->changed_segments;
    if (!segment.is_as_registered()) ++segment.pin->changed_segments;

    if (segment.current != before.current) {
        filter_.insert(segment.current);
        filter_.erase(before.current);
        if (!segment.current.empty() && !segment.is_shadowed())
            filter_.end_exemptions(segment.current);
    }
    if (segment.shadow == before.shadow) return;
    if (segment.shadow != nullptr) ++segment.shadow->users;
    if (before.shadow == nullptr) return;
    const ShadowPages& former = *before.shadow;
    if (former.users > 1 && before.is_shadowed() && !former.is_view && !former.is_backup)
        discard_unused(before.current.pages());
    release(*before.shadow);
}

void PinTable::update_each(os::AddressRange pages, Accept accept,
                           os::FunctionRef<void(PinSegment&)> change) {
    Selection selection = select(pages, accept);
    for (PinSegment& segment : selection) update(segment, [&] { change(segment); });
    resume_direct_access(selection);
}

// Direct access

void PinTable::stop_direct_access(Selection& selection) {
    bool was_any_direct = false;
    for (PinSegment& segment : selection) was_any_direct |= segment.pin->is_direct.exchange(false);
    if (!was_any_direct) return;

    // Pairs with DirectAccess::attempt: either we see its hazard pointer, or it sees our flag.
    fence_all_threads();
    for (const HazardPointer& hazard : contents_.hazards) {
        for (os::Backoff backoff;; backoff.wait()) {
            const PinRecord* pin = hazard.pin.load(std::memory_order_acquire);
            if (pin == nullptr || pin->is_direct) break;
        }
    }
}

void PinTable::resume_direct_access(Selection& selection) {
    for (PinSegment& segment : selection)
        segment.pin->is_direct = segment.pin->changed_segments == 0;
}

// Shadow pages

ShadowPages* PinTable::add_shadow(const ShadowPages& pages) {
    if (pages.pages.empty()) return nullptr;
    ShadowPages* shadow = contents_.shadows.create(pages);
    if (shadow == nullptr) {
        os::unmap_pages(pages.pages);
        return nullptr;
    }
    shadow->users = 1;
    if (shadow->is_backup && contents_.backups++ == 0) adjust_filter();
    return shadow;
}

void PinTable::release(ShadowPages& shadow) {
    assert(shadow.users > 0);
    if (--shadow.users > 0) return;
    if (shadow.is_backup && --contents_.backups == 0) adjust_filter();
    os::unmap_pages(shadow.pages);
    contents_.shadows.destroy(shadow);
}

void PinTable::discard_unused(os::AddressRange pages) {
    while (!pages.empty()) {
        const PinSegment* user = contents_.index.find(pages, any_segment);
        if (user == nullptr) return os::discard_pages(pages);
        discard_unused({pages.start, user->current.pages().start});
        pages.start = user->current.pages().end;
    }
}

}  // namespace softhca::device
