#pragma once

#include <boost/intrusive/set.hpp>
#include <boost/intrusive/slist.hpp>

#include <atomic>
#include <cassert>
#include <cstdint>
#include <optional>
#include <span>

#include "os/address_range.hpp"
#include "os/cpu.hpp"

namespace softhca::device {

/// Pages that replace registered pages which the program gives up. They are a copy of private
/// pages, or a second mapping (a view) of shared ones. Overlapping regions use the same shadow.
struct ShadowPages {
    os::AddressRange pages;
    os::AddressRange original;  ///< where the program has, or had, the pages
    bool is_view = false;
    bool is_backup = false;      ///< made in advance, while the adapter still uses the original
    os::AddressRange written{};  ///< covers all that the adapter has written to `pages`
    os::AddressRange emptied{};  ///< the part of `original` whose pages were moved, not copied
    std::size_t users = 0;
    ShadowPages* next = nullptr;  ///< in its ShadowTransaction

    os::AddressRange shadow_of(os::AddressRange part) const {
        return part.moved_to(pages.start + (part.start - original.start));
    }
    os::AddressRange original_of(os::AddressRange part) const {
        return part.moved_to(original.start + (part.start - pages.start));
    }
};

struct PinRecord;

/// A part of a pinned range whose pages are all in the same state. The pin table's lock guards it.
struct PinSegment {
    using Unchecked = boost::intrusive::link_mode<boost::intrusive::normal_link>;
    using SetHook = boost::intrusive::set_member_hook<Unchecked>;
    using ListHook = boost::intrusive::slist_member_hook<Unchecked>;

    PinRecord* pin = nullptr;
    os::AddressRange registered;  ///< its addresses at the time of registration
    os::AddressRange current;     ///< where the adapter finds it now; empty if nowhere
    /// The shadow in which `current` lies, or a backup for when the pages vanish, or null.
    ShadowPages* shadow = nullptr;
    bool may_vanish = false;          ///< it may be unmapped without our knowing beforehand
    bool is_gone = false;             ///< the program no longer has these pages
    std::optional<int> protection{};  ///< set by mprotect, if it forbids the adapter's access
    std::uintptr_t mover = 0;         ///< the thread that is moving its pages right now, if any

    SetHook in_pin{};
    SetHook in_index{};
    ListHook in_selection{};

    bool is_shadowed() const { return shadow != nullptr && shadow->pages.contains(current.start); }
    bool has_backup() const { return shadow != nullptr && !is_shadowed(); }
    /// Whether a plain load or store cannot fault.
    bool is_safe() const {
        if (is_shadowed()) return !shadow->is_view || !may_vanish;
        return !may_vanish && !protection && mover == 0 && !current.empty();
    }
    /// If so, other pages may already be mapped at `current`.
    bool is_moved_by_another_thread() const { return mover != 0 && mover != os::thread_identity(); }
    bool is_as_registered() const { return current == registered && is_safe(); }

    // `address` lies in `current`. These return false if the pages have vanished.
    bool read(std::uintptr_t address, std::span<std::uint8_t> to) const;
    bool write(std::uintptr_t address, std::span<const std::uint8_t> from) const;
    /// Updates the backup and ShadowPages::written after a write to `address`.
    void note_write(std::uintptr_t address, std::span<const std::uint8_t> bytes) const;
};

/// What the pin table knows of one registration.
struct PinRecord {
    struct RegisteredStart {
        using type = std::uintptr_t;
        type operator()(const PinSegment& segment) const { return segment.registered.start; }
    };

    bool is_writable = false;
    bool is_checked = false;  ///< see Pin
    /// All its segments are as registered, so the adapter uses their addresses and takes no lock.
    std::atomic<bool> is_direct = false;
    std::size_t changed_segments = 0;
    std::uint64_t serial = 0;  ///< from PageFilter::next_serial()
    boost::intrusive::set<
        PinSegment,
        boost::intrusive::member_hook<PinSegment, PinSegment::SetHook, &PinSegment::in_pin>,
        boost::intrusive::key_of_value<RegisteredStart>>
        segments;

    os::AddressRange range() const {
        return {segments.begin()->registered.start, segments.rbegin()->registered.end};
    }

    PinSegment& segment_at(std::uintptr_t registered) {
        assert(range().contains(registered));
        return *--segments.upper_bound(registered);
    }
};

}  // namespace softhca::device
