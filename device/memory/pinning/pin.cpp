#include "device/memory/pinning/pin.hpp"

#include <pthread.h>

#include <mutex>
#include <tuple>

#include "device/memory/pinning/shadowing.hpp"
#include "os/address_space.hpp"
#include "os/error.hpp"
#include "os/file_mappings.hpp"
#include "os/machine_word.hpp"
#include "os/signal_deferral.hpp"

namespace softhca::device {
namespace {

std::span<std::uint8_t> bytes_of_word(std::uint64_t& word) {
    return {reinterpret_cast<std::uint8_t*>(&word), sizeof word};
}

std::uint64_t& word_at(std::uintptr_t address) {
    return *reinterpret_cast<std::uint64_t*>(address);
}

/// The kernel has no call for an atomic operation, so only the processor can do one, and it faults
/// if the page has gone. This keeps the program's memory calls out between the check and the use.
/// It gives up in the end, because a call may be inside a hook that waits for our QP.
std::unique_lock<os::ReadMostlyLock> exclude_memory_calls(PinTable& table) {
    {
        const std::lock_guard lock(table);
        table.observe_every_free();
    }
    return {table.memory_calls(), std::chrono::milliseconds(250)};
}

/// The caller holds the table's lock, and if `is_alone` has excluded the memory calls too.
bool apply_to(const Segment& segment, std::uintptr_t address, bool is_alone,
              AtomicOperation operation, std::uint64_t& original) {
    std::uint64_t value = 0;
    const auto apply_at = [&](std::uintptr_t word) {
        original = value = operation(word_at(word));
        operation(value);
        segment.note_write(address, bytes_of_word(value));
        return true;
    };
    const os::AddressRange word{address, address + sizeof value};
    if (segment.is_safe() || (is_alone && !segment.protection && os::is_accessible(word, true)))
        return apply_at(address);
    if (segment.protection) {
        // Another process may still write to the page, if it is shared.
        const os::AddressRange view = os::map_shared_pages_again(word.pages());
        const bool is_done = !view.empty() && os::is_accessible(view, true) &&
                             apply_at(view.start + (address - word.pages().start));
        if (!view.empty()) os::unmap_pages(view);
        if (is_done) return true;
    }
    // This is atomic only against this process's adapters.
    if (!segment.read(address, bytes_of_word(value))) return false;
    original = operation(value);
    return segment.write(address, bytes_of_word(value));
}

/// Whether the program has mapped the same part of the same file at the old address again.
bool is_mapped_again(const Segment& segment) {
    if (!segment.is_retained() || !segment.retained->is_view) return false;
    const auto file_page_at = [](os::AddressRange range) {
        std::optional<std::tuple<dev_t, ino_t, std::uint64_t>> page;
        os::for_each_file_mapping([&](const os::FileMapping& mapping) {
            if (mapping.is_shared && (mapping.pages & range) == range)
                page = {mapping.device, mapping.inode,
                        mapping.offset + (range.start - mapping.pages.start)};
        });
        return page;
    };
    const auto programs = file_page_at(segment.registered);
    return programs && programs == file_page_at(segment.place);
}

os::AddressRange own_stack() {
    pthread_attr_t attributes;
    void* start = nullptr;
    std::size_t size = 0;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
    pthread_attr_getstack(&attributes, &start, &size);
    pthread_attr_destroy(&attributes);
    return os::AddressRange::of(start, size);
}

/// glibc empties the stack of a thread that has ended, and reuses or unmaps it, by calls of its
/// own.
void leave_own_stack() {
    // A larger region is a pool of the program's, in which it has placed the stack itself.
    const os::AddressRange stack = own_stack();
    const auto is_inside = [&](const Segment& segment) {
        return !segment.is_retained() && (segment.pin->range() & stack) == segment.pin->range();
    };
    PinTable& table = PinTable::of_this_process();
    const os::SignalDeferral deferral;
    const std::lock_guard lock(table);
    back_up(table, stack.pages(), is_inside);
    note_loss(table, stack.pages(), is_inside);
}

void watch_own_stack(os::AddressRange registered) {
    // The thread pointer lies at the top of the stack, in every thread but the first.
    const os::AddressRange in_use{reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)),
                                  os::thread_identity()};
    if (!registered.overlaps(in_use) || gettid() == getpid()) return;
    // The key's value counts rounds of destructors, since other keys' may still use the region.
    static pthread_key_t at_thread_exit;
    static const int error = pthread_key_create(&at_thread_exit, [](void* rounds) {
        if (rounds == os::from_word<void*>(1)) return leave_own_stack();
        pthread_setspecific(at_thread_exit, os::from_word<void*>(os::to_word(rounds) - 1));
    });
    if (error == 0) pthread_setspecific(at_thread_exit, os::from_word<void*>(2));
}

}  // namespace

Pin::Pin(os::AddressRange range, bool is_writable, bool is_checked) {
    record_.is_writable = is_writable;
    record_.is_checked = is_checked;
    watch_own_stack(range);
    std::unique_lock lock(PinTable::of_this_process());
    if (lock.mutex()->add(record_, range)) return;
    lock.unlock();
    throw os::Error(ENOMEM, "there is no memory left to register it");
}

Pin::~Pin() {
    PinTable& table = PinTable::of_this_process();
    const std::lock_guard lock(table);
    table.remove(record_);
}

Pin::Outcome Pin::for_each_part(os::AddressRange range, Visit visit) {
    PinTable& table = PinTable::of_this_process();
    const std::lock_guard lock(table);
    if (!table.knows(record_.serial)) return Outcome::failed;
    Outcome outcome = Outcome::done;
    for (os::AddressRange rest = range; !rest.empty();) {
        // The wait ends, because the moving thread may be in a hook that waits for our QP.
        table.wait_while(
            [&] { return record_.segment_at(rest.start).is_moved_by_another_thread(); },
            std::chrono::seconds(1));
        Segment& segment = record_.segment_at(rest.start);
        if (segment.is_gone && !has_been_used_stale_ && is_mapped_again(segment))
            segment.is_gone = false;
        if (segment.place.empty()) return Outcome::failed;
        const os::AddressRange part = rest & segment.registered;
        const os::AddressRange place =
            part.moved_to(segment.place.start + (part.start - segment.registered.start));
        if (visit(segment, place, part.start - range.start)) {
            if (segment.is_gone) outcome = Outcome::stale;
            rest.start = part.end;
            continue;
        }

        // Some of its pages have vanished unseen. Note that, and try again.
        bool has_found = false;
        const Segment former = segment;
        if (former.is_retained() || former.mover != 0) return Outcome::failed;
        find_losses(table, place.pages(), any_segment, [&](std::uintptr_t page) {
            std::uint8_t byte = 0;
            const bool is_lost = !former.read(page, {&byte, 1});
            has_found |= is_lost;
            return is_lost;
        });
        if (!has_found) return Outcome::failed;
    }
    return outcome;
}

Pin::Outcome Pin::read(std::uintptr_t address, std::span<std::uint8_t> to) {
    return for_each_part({address, address + to.size()},
                         [&](const Segment& segment, os::AddressRange place, std::size_t offset) {
                             return segment.read(place.start, to.subspan(offset, place.size()));
                         });
}

Pin::Outcome Pin::write(std::uintptr_t address, std::span<const std::uint8_t> from) {
    return for_each_part({address, address + from.size()},
                         [&](const Segment& segment, os::AddressRange place, std::size_t offset) {
                             return segment.write(place.start, from.subspan(offset, place.size()));
                         });
}

Pin::Outcome Pin::apply(std::uintptr_t address, AtomicOperation operation,
                        std::uint64_t& original) {
    const os::AddressRange word{address, address + sizeof original};
    bool is_done = false;
    const Outcome outcome =
        for_each_part(word, [&](const Segment& segment, os::AddressRange place, std::size_t) {
            is_done = segment.is_safe() || segment.protection;
            return !is_done || apply_to(segment, place.start, false, operation, original);
        });
    if (is_done || outcome == Outcome::failed) return outcome;

    const auto alone = exclude_memory_calls(PinTable::of_this_process());
    return for_each_part(word, [&](const Segment& segment, os::AddressRange place, std::size_t) {
        return apply_to(segment, place.start, alone.owns_lock(), operation, original);
    });
}

bool Pin::has_gone(os::AddressRange range) {
    return for_each_part(range, [](const Segment& segment, os::AddressRange place, std::size_t) {
               return segment.is_safe() || segment.protection || os::is_accessible(place, false);
           }) != Outcome::done;
}

DirectAccess::DirectAccess() {
    PinTable& table = PinTable::of_this_process();
    const std::lock_guard lock(table);
    table.add(hazard_);
}

DirectAccess::~DirectAccess() {
    PinTable& table = PinTable::of_this_process();
    const std::lock_guard lock(table);
    table.remove(hazard_);
}

std::optional<std::uint64_t> apply_on_demand(std::uintptr_t address, AtomicOperation operation) {
    PinTable& table = PinTable::of_this_process();
    const auto alone = exclude_memory_calls(table);
    const std::lock_guard lock(table);
    const Segment unpinned{.place = {address, address + 8}, .may_vanish = true};
    std::uint64_t original = 0;
    if (!apply_to(unpinned, address, alone.owns_lock(), operation, original)) return std::nullopt;
    return original;
}

}  // namespace softhca::device
