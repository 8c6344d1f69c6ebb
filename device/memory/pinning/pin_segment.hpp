#pragma once

#include <boost/intrusive/set.hpp>
#include <boost/intrusive/slist.hpp>

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "os/address_range.hpp"
#include "os/cpu.hpp"

namespace softhca::device {

/// Pages of our own that stand in for some of the program's: a copy, or if those are shared, a
/// second view of them. Regions that overlap share them, as they shared the program's.
struct RetainedPages {
    os::AddressRange pages;
    os::AddressRange original;  ///< where the program has, or had, the pages
    bool is_view = false;
    bool is_backup = false;
    os::AddressRange written{};  ///< holds all that the adapter has written to `pages`
    os::AddressRange emptied{};  ///< the part of `original` whose pages were moved, not copied
    std::size_t users = 0;
    RetainedPages* next = nullptr;  ///< of those that were made for the same call

    os::AddressRange retained_for(os::AddressRange part) const {
        return part.moved_to(pages.start + (part.start - original.start));
    }
    os::AddressRange original_of(os::AddressRange part) const {
        return part.moved_to(original.start + (part.start - pages.start));
    }
};

struct PinRecord;

/// A part of a pinned range whose pages have all had the same history.
struct Segment {
    using Unchecked = boost::intrusive::link_mode<boost::intrusive::normal_link>;
    using SetHook = boost::intrusive::set_member_hook<Unchecked>;
    using ListHook = boost::intrusive::slist_member_hook<Unchecked>;

    PinRecord* pin = nullptr;
    os::AddressRange registered;  ///< its addresses at the time of registration
    os::AddressRange place;       ///< where the adapter finds it now; empty if nowhere
    /// Holds `place`, or else a backup of it for when the pages vanish. It may be null.
    RetainedPages* retained = nullptr;
    bool may_vanish = false;          ///< it may be unmapped without our knowing beforehand
    bool is_gone = false;             ///< the program no longer has these pages
    std::optional<int> protection{};  ///< if the program has set one that is in the adapter's way
    std::uintptr_t mover = 0;         ///< the thread that is moving its pages right now, if any

    SetHook in_pin{};
    SetHook in_index{};
    ListHook in_selection{};

    bool is_retained() const {
        return retained != nullptr && retained->pages.contains(place.start);
    }
    bool has_backup() const { return retained != nullptr && !is_retained(); }
    /// Whether a plain load or store cannot fault.
    bool is_safe() const {
        if (is_retained()) return !retained->is_view || !may_vanish;
        return !may_vanish && !protection && mover == 0 && !place.empty();
    }
    /// Then `place` may already hold somebody else's pages.
    bool is_moved_by_another_thread() const { return mover != 0 && mover != os::thread_identity(); }
    bool is_as_registered() const { return place == registered && is_safe(); }

    // `address` lies in `place`. These return false if the pages have vanished.
    bool read(std::uintptr_t address, std::span<std::uint8_t> to) const;
    bool write(std::uintptr_t address, std::span<const std::uint8_t> from) const;
    /// For a change that was made in place.
    void note_write(std::uintptr_t address, std::span<const std::uint8_t> bytes) const;
};

/// What the pin table knows of one registration.
struct PinRecord {
    struct RegisteredStart {
        using type = std::uintptr_t;
        type operator()(const Segment& segment) const { return segment.registered.start; }
    };

    bool is_writable = false;
    bool is_checked = false;  ///< see Pin
    /// All its segments are as registered, so the adapter uses their addresses and takes no lock.
    std::atomic<bool> is_direct = false;
    std::size_t changed_segments = 0;
    std::uint64_t serial = 0;  ///< counts the process's registrations
    boost::intrusive::set<
        Segment, boost::intrusive::member_hook<Segment, Segment::SetHook, &Segment::in_pin>,
        boost::intrusive::key_of_value<RegisteredStart>>
        segments;

    os::AddressRange range() const {
        return {segments.begin()->registered.start, segments.rbegin()->registered.end};
    }

    Segment& segment_at(std::uintptr_t registered) { return *--segments.upper_bound(registered); }
};

}  // namespace softhca::device
