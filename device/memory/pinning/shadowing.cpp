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
void copy_contents(const RetainedPages& retained, os::AddressRange range) {
    constexpr std::size_t smallest_page = 4096;
    static std::array<std::uint8_t, 256 * 1024> buffer;  // the table's lock guards it

    for (os::AddressRange rest = range; !rest.empty();) {
        const os::AddressRange part =
            rest & os::AddressRange{rest.start, rest.start + buffer.size()};
        const bool is_all_read = os::copy_from_unchecked({buffer.data(), part.size()}, part.start);
        for (std::size_t offset = 0; offset < part.size(); offset += smallest_page) {
            const auto page = std::span(buffer).subspan(offset, smallest_page);
            if (!is_all_read && !os::copy_from_unchecked(page, part.start + offset)) continue;
            if (!os::is_all_zero(page))
                std::memcpy(retained.retained_for(part).data() + offset, page.data(), page.size());
        }
        rest.start = part.end;
    }
}

/// Takes large memory from the program without a copy, which would stall traffic and might exhaust
/// the machine's memory. The first page is copied, since free() still reads its header there.
void move_contents(RetainedPages& retained) {
    constexpr std::size_t smallest_move = 256 << 10;
    const os::AddressRange rest{retained.original.start + os::page_size(), retained.original.end};
    if (rest.size() < smallest_move || !os::take_pages(rest, retained.retained_for(rest).start))
        return copy_contents(retained, retained.original);
    retained.emptied = rest;
    copy_contents(retained, {retained.original.start, rest.start});
}

/// Pages that the program itself may not read were left out above.
void copy_protected_contents(const Segment& segment, const RetainedPages& retained) {
    if (segment.protection && (*segment.protection & PROT_READ) == 0) {
        const os::AddressRange copy = retained.retained_for(segment.place);
        segment.read(segment.place.start, {copy.data(), copy.size()});
    }
}

/// For when no second view can be had, as of huge pages or under valgrind.
bool is_listed_as_shared(std::uintptr_t address) {
    bool is_shared = false;
    os::for_each_file_mapping([&](const os::FileMapping& mapping) {
        is_shared |= mapping.is_shared && mapping.pages.contains(address);
    });
    return is_shared;
}

/// Without `retained`, for lack of memory, the segment has no place and every access to it fails.
void move_into(PinTable& table, Segment& segment, RetainedPages* retained) {
    table.update(segment, [&] {
        segment.place = retained ? retained->retained_for(segment.place) : os::AddressRange{};
        segment.retained = retained;
        segment.mover = 0;
    });
}

}  // namespace

void Retention::take(os::AddressRange pages, Method method) {
    table_.for_each_run(pages, any_segment, [&](os::AddressRange run) {
        while (!run.empty()) {
            const os::AddressRange part = method == Method::copy ? run : os::first_mapping_in(run);
            take_from_one_mapping(part, method);
            run.start = part.end;
        }
    });
}

void Retention::take_from_one_mapping(os::AddressRange pages, Method method) {
    os::AddressRange view;
    if (method != Method::copy) view = os::map_shared_pages_again(pages);
    if (method == Method::copy_private) {
        if (!view.empty()) return os::unmap_pages(view);
        if (is_listed_as_shared(pages.start)) return;
    }

    PinTable::Selection selection = table_.select(pages, any_segment);
    RetainedPages* retained =
        table_.retain({.pages = view.empty() ? os::map_pages(pages.size()) : view,
                       .original = pages,
                       .is_view = !view.empty(),
                       .next = taken_});
    if (retained != nullptr) taken_ = retained;
    if (retained != nullptr && !retained->is_view) {
        const auto is_plain = [](const Segment& segment) {
            return segment.pin->is_writable && !segment.protection;
        };
        for (const Segment& segment : selection) copy_protected_contents(segment, *retained);
        if (method == Method::view_or_move && std::ranges::all_of(selection, is_plain)) {
            move_contents(*retained);
        } else {
            copy_contents(*retained, pages);
        }
    }
    for (Segment& segment : selection) move_into(table_, segment, retained);
}

void Retention::finish(bool have_gone) {
    while (taken_ != nullptr) {
        RetainedPages& retained = *std::exchange(taken_, taken_->next);
        // An mmap that fails may have unmapped all the same.
        if (!have_gone && os::is_mapped(retained.original.start)) give_back(retained);
        for (Segment& segment : table_.select(retained.pages, any_segment)) segment.is_gone = true;
        table_.release(retained);
    }
}

void Retention::give_back(const RetainedPages& retained) {
    const auto copy_back = [&](os::AddressRange part, std::optional<int> protection) {
        if (part.empty() || retained.is_view) return;
        os::copy_to_protected(retained.original_of(part).start, {part.data(), part.size()},
                              protection.value_or(PROT_READ | PROT_WRITE));
    };
    copy_back(retained.retained_for(retained.emptied), std::nullopt);
    PinTable::Selection selection = table_.select(retained.pages, any_segment);
    for (Segment& segment : selection) {
        copy_back(segment.place & retained.written, segment.protection);
        table_.update(segment, [&] {
            segment.place = retained.original_of(segment.place);
            segment.retained = nullptr;
        });
    }
    PinTable::resume_direct_access(selection);
}

void begin_move(PinTable& table, os::AddressRange pages) {
    for (Segment& segment : table.select(pages, any_segment))
        table.update(segment, [&] { segment.mover = os::thread_identity(); });
}

void finish_move(PinTable& table, os::AddressRange pages, std::uintptr_t start, bool has_given_up) {
    const auto is_moving = [](const Segment& segment) { return segment.mover != 0; };
    if (start == 0) return note_loss(table, pages, is_moving);
    PinTable::Selection selection = table.select(pages, is_moving);
    for (Segment& segment : selection) {
        table.update(segment, [&] {
            segment.mover = 0;
            if (start == pages.start) return;
            segment.place = segment.place.moved_to(start + (segment.place.start - pages.start));
            segment.retained = nullptr;
            segment.is_gone |= has_given_up;
        });
    }
    PinTable::resume_direct_access(selection);
}

void back_up(PinTable& table, os::AddressRange pages, PinTable::Accept accept) {
    table.for_each_run(pages, accept, [&](os::AddressRange run) {
        PinTable::Selection selection = table.select(run, accept);
        RetainedPages* backup =
            table.retain({.pages = os::map_pages(run.size()), .original = run, .is_backup = true});
        if (backup != nullptr) copy_contents(*backup, run);
        for (Segment& segment : selection) {
            table.update(segment, [&] {
                segment.may_vanish = true;
                segment.retained = backup;
            });
        }
        if (backup != nullptr) table.release(*backup);
    });
}

void drop_backups(PinTable& table, os::AddressRange bytes) {
    const auto is_inside = [&](const Segment& segment) {
        return segment.has_backup() && (segment.place & bytes) == segment.place;
    };
    PinTable::Selection selection = table.select(bytes.pages(), is_inside);
    for (Segment& segment : selection) {
        table.update(segment, [&] {
            segment.may_vanish = segment.pin->is_checked;
            segment.retained = nullptr;
        });
        table.filter().end_exemptions(segment.place);
    }
    PinTable::resume_direct_access(selection);
}

void note_loss(PinTable& table, os::AddressRange pages, PinTable::Accept accept) {
    const auto is_the_programs = [&](const Segment& segment) {
        return !segment.is_retained() && accept(segment);
    };
    for (Segment& segment : table.select(pages, is_the_programs)) {
        segment.is_gone = true;
        if (segment.has_backup()) {
            move_into(table, segment, segment.retained);
            continue;
        }
        const os::AddressRange own = segment.place.pages();
        RetainedPages* zeros = table.retain({.pages = os::map_pages(own.size()), .original = own});
        move_into(table, segment, zeros);
        if (zeros != nullptr) table.release(*zeros);
    }
}

void find_losses(PinTable& table, os::AddressRange pages, PinTable::Accept accept,
                 os::FunctionRef<bool(std::uintptr_t page)> is_lost) {
    table.for_each_run(pages, accept, [&](os::AddressRange run) {
        while (!run.empty()) {
            std::uintptr_t end = run.start;
            while (end < run.end && is_lost(end)) end += os::page_size();
            if (end > run.start) note_loss(table, {run.start, end}, accept);
            run.start = end + os::page_size();
        }
    });
}

}  // namespace softhca::device
