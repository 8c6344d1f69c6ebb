#include "device/memory/pinning/shadowing.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "os/address_space.hpp"
#include "os/file_mappings.hpp"

namespace softhca::device {
namespace {

/// Leaves out pages of zeros, so that memory which was never used still costs nothing.
void copy_contents(const ShadowPages& shadow, os::AddressRange range) REQUIRES(pin_table()) {
    constexpr std::size_t smallest_page = 4096;
    static std::array<std::uint8_t, 256 * 1024> buffer;

    for (os::AddressRange rest = range; !rest.empty();) {
        const os::AddressRange part =
            rest & os::AddressRange{rest.start, rest.start + buffer.size()};
        const bool is_all_read = os::try_copy_from({buffer.data(), part.size()}, part.start);
        for (std::size_t offset = 0; offset < part.size(); offset += smallest_page) {
            const auto page = std::span(buffer).subspan(offset, smallest_page);
            if (!is_all_read && !os::try_copy_from(page, part.start + offset)) continue;
            if (!os::is_all_zero(page))
                std::memcpy(shadow.shadow_of(part).data() + offset, page.data(), page.size());
        }
        rest.start = part.end;
    }
}

/// Takes large memory from the program without a copy, which would stall traffic and might exhaust
/// the machine's memory. The first page is copied, since free() still reads its header there.
void move_contents(ShadowPages& shadow) REQUIRES(pin_table()) {
    constexpr std::size_t smallest_move = 256 << 10;
    const os::AddressRange rest{shadow.original.start + os::page_size(), shadow.original.end};
    if (rest.size() < smallest_move || !os::take_pages(rest, shadow.shadow_of(rest).start))
        return copy_contents(shadow, shadow.original);
    shadow.emptied = rest;
    copy_contents(shadow, {shadow.original.start, rest.start});
}

/// Copies a segment that mprotect has made unreadable, which copy_contents() skips.
void copy_protected_contents(const PinSegment& segment, const ShadowPages& shadow) {
    if (segment.protection && (*segment.protection & PROT_READ) == 0) {
        const os::AddressRange copy = shadow.shadow_of(segment.current);
        segment.read(segment.current.start, {copy.data(), copy.size()});
    }
}

/// Asks /proc. Huge pages, and all pages under valgrind, allow no view even if they are shared.
bool is_listed_as_shared(std::uintptr_t address) {
    bool is_shared = false;
    os::for_each_file_mapping([&](const os::FileMapping& mapping) {
        is_shared |= mapping.is_shared && mapping.pages.contains(address);
    });
    return is_shared;
}

/// Without `shadow`, for lack of memory, the segment is nowhere and every access to it fails.
void move_into(PinSegment& segment, ShadowPages* shadow) REQUIRES(pin_table()) {
    pin_table().update(segment, [&] {
        segment.current = shadow ? shadow->shadow_of(segment.current) : os::AddressRange{};
        segment.shadow = shadow;
        segment.mover = 0;
    });
}

/// Returns the segments in `shadow` to the program's pages.
void roll_back(const ShadowPages& shadow) REQUIRES(pin_table()) {
    const auto copy_back = [&](os::AddressRange part, std::optional<int> protection) {
        if (part.empty() || shadow.is_view) return;
        os::copy_to_protected(shadow.original_of(part).start, {part.data(), part.size()},
                              protection.value_or(PROT_READ | PROT_WRITE));
    };
    copy_back(shadow.shadow_of(shadow.emptied), std::nullopt);
    pin_table().update_each(shadow.pages, any_segment, [&](PinSegment& segment) {
        copy_back(segment.current & shadow.written, segment.protection);
        segment.current = shadow.original_of(segment.current);
        segment.shadow = nullptr;
    });
}

}  // namespace

void ShadowTransaction::take(os::AddressRange pages, PageChange kind) {
    pin_table().for_each_run(pages, any_segment, [&](os::AddressRange run) REQUIRES(pin_table()) {
        while (!run.empty()) {
            const os::AddressRange part =
                kind == PageChange::truncate ? run : os::first_mapping_in(run);
            take_from_one_mapping(part, kind);
            run.start = part.end;
        }
    });
}

void ShadowTransaction::take_from_one_mapping(os::AddressRange pages, PageChange kind) {
    os::AddressRange view;
    if (kind != PageChange::truncate) view = os::map_shared_pages_again(pages);
    if (kind == PageChange::discard) {
        if (!view.empty()) return os::unmap_pages(view);
        if (is_listed_as_shared(pages.start)) return;
    }

    PinTable::Selection selection = pin_table().select(pages, any_segment);
    ShadowPages* shadow =
        pin_table().add_shadow({.pages = view.empty() ? os::map_pages(pages.size()) : view,
                                .original = pages,
                                .is_view = !view.empty(),
                                .next = taken_});
    if (shadow != nullptr) taken_ = shadow;
    if (shadow != nullptr && !shadow->is_view) {
        const auto is_plain = [](const PinSegment& segment) {
            return segment.pin->is_writable && !segment.protection;
        };
        for (const PinSegment& segment : selection) copy_protected_contents(segment, *shadow);
        if (kind == PageChange::unmap && std::ranges::all_of(selection, is_plain)) {
            move_contents(*shadow);
        } else {
            copy_contents(*shadow, pages);
        }
    }
    for (PinSegment& segment : selection) move_into(segment, shadow);
}

void ShadowTransaction::finish(bool have_gone) {
    while (taken_ != nullptr) {
        ShadowPages& shadow = *std::exchange(taken_, taken_->next);
        // An mmap that fails may have unmapped all the same.
        if (!have_gone && os::is_mapped(shadow.original.start)) roll_back(shadow);
        for (PinSegment& segment : pin_table().select(shadow.pages, any_segment))
            segment.is_gone = true;
        pin_table().release(shadow);
    }
}

void begin_move(os::AddressRange pages) {
    for (PinSegment& segment : pin_table().select(pages, any_segment))
        pin_table().update(segment, [&] { segment.mover = os::thread_identity(); });
}

void finish_move(os::AddressRange pages, std::uintptr_t start, bool has_given_up) {
    const auto is_moving = [](const PinSegment& segment) { return segment.mover != 0; };
    if (start == 0) return note_loss(pages, is_moving);
    pin_table().update_each(pages, is_moving, [&](PinSegment& segment) {
        segment.mover = 0;
        if (start == pages.start) return;
        segment.current = segment.current.moved_to(start + (segment.current.start - pages.start));
        segment.shadow = nullptr;
        segment.is_gone |= has_given_up;
    });
}

void back_up(os::AddressRange pages, PinTable::Accept accept) {
    pin_table().for_each_run(pages, accept, [&](os::AddressRange run) REQUIRES(pin_table()) {
        PinTable::Selection selection = pin_table().select(run, accept);
        ShadowPages* backup = pin_table().add_shadow(
            {.pages = os::map_pages(run.size()), .original = run, .is_backup = true});
        if (backup != nullptr) copy_contents(*backup, run);
        for (PinSegment& segment : selection) {
            pin_table().update(segment, [&] {
                segment.may_vanish = true;
                segment.shadow = backup;
            });
        }
        if (backup != nullptr) pin_table().release(*backup);
    });
}

void drop_backups(os::AddressRange bytes) {
    const auto is_inside = [&](const PinSegment& segment) {
        return segment.has_backup() && (segment.current & bytes) == segment.current;
    };
    pin_table().update_each(bytes.pages(), is_inside, [](PinSegment& segment) {
        segment.may_vanish = segment.pin->is_checked;
        segment.shadow = nullptr;
        pin_table().filter().end_exemptions(segment.current);
    });
}

void note_loss(os::AddressRange pages, PinTable::Accept accept) {
    const auto is_unshadowed = [&](const PinSegment& segment) {
        return !segment.is_shadowed() && accept(segment);
    };
    for (PinSegment& segment : pin_table().select(pages, is_unshadowed)) {
        segment.is_gone = true;
        if (segment.has_backup()) {
            move_into(segment, segment.shadow);
            continue;
        }
        const os::AddressRange own = segment.current.pages();
        ShadowPages* zeros =
            pin_table().add_shadow({.pages = os::map_pages(own.size()), .original = own});
        move_into(segment, zeros);
        if (zeros != nullptr) pin_table().release(*zeros);
    }
}

void find_losses(os::AddressRange pages, PinTable::Accept accept,
                 os::FunctionRef<bool(std::uintptr_t page)> is_lost) {
    pin_table().for_each_run(pages, accept, [&](os::AddressRange run) REQUIRES(pin_table()) {
        while (!run.empty()) {
            std::uintptr_t end = run.start;
            while (end < run.end && is_lost(end)) end += os::page_size();
            if (end > run.start) note_loss({run.start, end}, accept);
            run.start = end + os::page_size();
        }
    });
}

}  // namespace softhca::device
