#include "device/memory/pinning/pin_table.hpp"

#include <linux/membarrier.h>
#include <pthread.h>

#include <mutex>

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
    // A sandbox refuses it. No processor holds a store back for as long as this.
    os::sleep_briefly(std::chrono::milliseconds(1));
}

}  // namespace

PinTable& PinTable::of_this_process() {
    static auto& table = *new PinTable;  // never destroyed: free() is called until the very end
    return table;
}

PinTable::PinTable() : filter_(process_filter) {
    adjust_filter();
    pthread_atfork([] { of_this_process().prepare_fork(); },
                   [] { of_this_process().forking_thread_ = 0; },
                   [] { of_this_process().start_in_child(); });
}

// A child must not inherit the table in mid-change, so other threads keep out during a fork. They
// do so only for a while, since one may hold a lock of the allocator's that the fork is waiting
// for.
void PinTable::lock() {
    lock_.lock();
    is_being_changed_ = true;
    if (forking_thread_ != 0 && !is_forking_here()) [[unlikely]]
        wait_while([this] { return forking_thread_ != 0; }, std::chrono::milliseconds(500));
}

// It counts pauses and reads no clock, since the whole process may have been stopped meanwhile.
void PinTable::wait_while(os::FunctionRef<bool()> must_wait, std::chrono::milliseconds patience) {
    constexpr std::chrono::microseconds pause(200);
    for (auto pauses = patience / pause; pauses > 0 && must_wait(); --pauses) {
        unlock();
        os::sleep_briefly(pause);
        lock_.lock();
        is_being_changed_ = true;
    }
}

void PinTable::prepare_fork() {
    forking_thread_ = os::thread_identity();
    const std::lock_guard wait_for_holder(lock_);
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
    Segment* segment = contents_.segments.create(Segment{.pin = &pin, .registered = range});
    if (segment == nullptr) return false;
    pin.serial = filter_.next_serial();
    pin.segments.insert(*segment);
    pin.changed_segments = 1;  // it has no place yet
    update(*segment, [&] {
        segment->place = range;
        segment->may_vanish = pin.is_checked;
    });
    pin.is_direct = !pin.is_checked;
    ++pins_;
    return true;
}

void PinTable::remove(PinRecord& pin) {
    if (!knows(pin.serial)) return;
    pin.segments.clear_and_dispose([&](Segment* segment) {
        update(*segment, [&] {
            segment->place = {};
            segment->retained = nullptr;
        });
        contents_.segments.destroy(*segment);
    });
    --pins_;
}

void PinTable::add(HazardPointer& hazard) {
    hazard.serial = filter_.next_serial();
    contents_.hazards.push_back(hazard);
}

void PinTable::remove(HazardPointer& hazard) {
    if (knows(hazard.serial)) contents_.hazards.erase(contents_.hazards.iterator_to(hazard));
}

void PinTable::observe_every_free() {
    observes_every_free_ = true;
    adjust_filter();
}

void PinTable::adjust_filter() {
    // Pages with a backup go when glibc shrinks its heap, which freeing any block may make it do,
    // except one that fits its fast bins.
    constexpr std::size_t largest_fast_block = 120;
    if (observes_every_free_) return filter_.ignore_up_to(0);
    filter_.ignore_up_to(contents_.backups > 0 ? largest_fast_block : PageFilter::small_block);
}

// Segments

PinTable::Selection PinTable::overlapping(os::AddressRange range, Accept accept) {
    Selection found;
    contents_.index.find(range, [&](Segment& segment) {
        if (!segment.is_moved_by_another_thread() && accept(segment)) found.push_front(segment);
        return false;
    });
    return found;
}

void PinTable::for_each_run(os::AddressRange pages, Accept accept,
                            os::FunctionRef<void(os::AddressRange)> visit) {
    Selection rest = overlapping(pages, accept);
    rest.sort([](const Segment& a, const Segment& b) { return a.place.start < b.place.start; });
    while (!rest.empty()) {
        // A run's segments leave the list before the visit, which may select them again.
        os::AddressRange run = rest.front().place.pages();
        for (; !rest.empty() && rest.front().place.pages().start <= run.end; rest.pop_front())
            run = run | rest.front().place.pages();
        visit(run & pages);
    }
}

PinTable::Selection PinTable::select(os::AddressRange pages, Accept accept) {
    Selection found = overlapping(pages, accept);
    stop_direct_access(found);

    Selection selection;
    while (!found.empty()) {
        Segment* segment = &found.front();
        found.pop_front();
        if (segment->place.start < pages.start) segment = split(*segment, pages.start);
        if (segment == nullptr) continue;
        if (segment->place.end <= pages.end || split(*segment, pages.end) != nullptr)
            selection.push_front(*segment);
    }
    return selection;
}

Segment* PinTable::split(Segment& segment, std::uintptr_t address) {
    Segment* rest = contents_.segments.create(segment);
    if (rest == nullptr) {
        update(segment, [&] { segment.place = {}; });
        return nullptr;
    }
    filter_.split_at(address);
    contents_.index.erase(segment);
    segment.registered.end = rest->registered.start += address - segment.place.start;
    segment.place.end = rest->place.start = address;
    contents_.index.insert(segment);
    contents_.index.insert(*rest);
    segment.pin->segments.insert(*rest);
    if (!rest->is_as_registered()) ++segment.pin->changed_segments;
    if (rest->retained != nullptr) ++rest->retained->users;
    return rest;
}

void PinTable::update(Segment& segment, os::FunctionRef<void()> change) {
    const Segment before = segment;
    if (!before.place.empty()) contents_.index.erase(segment);
    change();
    if (!segment.place.empty()) contents_.index.insert(segment);
    if (!before.is_as_registered()) --segment.pin->changed_segments;
    if (!segment.is_as_registered()) ++segment.pin->changed_segments;

    if (segment.place != before.place) {
        filter_.insert(segment.place);
        filter_.erase(before.place);
        if (!segment.place.empty() && !segment.is_retained()) filter_.end_exemptions(segment.place);
    }
    if (segment.retained == before.retained) return;
    if (segment.retained != nullptr) ++segment.retained->users;
    if (before.retained == nullptr) return;
    const RetainedPages& former = *before.retained;
    if (former.users > 1 && before.is_retained() && !former.is_view && !former.is_backup)
        discard_unused(before.place.pages());
    release(*before.retained);
}

// Direct access

void PinTable::stop_direct_access(Selection& selection) {
    bool was_any_direct = false;
    for (Segment& segment : selection) was_any_direct |= segment.pin->is_direct.exchange(false);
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
    for (Segment& segment : selection) segment.pin->is_direct = segment.pin->changed_segments == 0;
}

// Retained pages

RetainedPages* PinTable::retain(const RetainedPages& pages) {
    if (pages.pages.empty()) return nullptr;
    RetainedPages* retained = contents_.retained.create(pages);
    if (retained == nullptr) {
        os::unmap_pages(pages.pages);
        return nullptr;
    }
    retained->users = 1;
    if (retained->is_backup && contents_.backups++ == 0) adjust_filter();
    return retained;
}

void PinTable::release(RetainedPages& retained) {
    if (--retained.users > 0) return;
    if (retained.is_backup && --contents_.backups == 0) adjust_filter();
    os::unmap_pages(retained.pages);
    contents_.retained.destroy(retained);
}

void PinTable::discard_unused(os::AddressRange pages) {
    while (!pages.empty()) {
        const Segment* user = contents_.index.find(pages);
        if (user == nullptr) return os::discard_pages(pages);
        discard_unused({pages.start, user->place.pages().start});
        pages.start = user->place.pages().end;
    }
}

}  // namespace softhca::device
