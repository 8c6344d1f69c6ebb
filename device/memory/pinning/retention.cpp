#include "device/memory/pinning/retention.hpp"

#include <sys/mman.h>

#include <array>
#include <cstring>

#include "os/address_space.hpp"
#include "os/file_mappings.hpp"

namespace softhca::device {
namespace {

/// Leaves out pages of zeros, so that memory which was never used still costs nothing.
void copy_contents(const RetainedPages& retained, bool empties_original) {
    // Up to this size both are held at once. Beyond it, that might exhaust the machine's memory.
    constexpr std::size_t held_twice = 64 << 20;
    constexpr std::size_t smallest_page = 4096;
    static std::array<std::uint8_t, 256 * 1024> buffer;  // the table's lock guards it

    for (os::AddressRange rest = retained.original; !rest.empty();) {
        const os::AddressRange part =
            rest & os::AddressRange{rest.start, rest.start + buffer.size()};
        const bool is_all_read = os::copy_from_unchecked({buffer.data(), part.size()}, part.start);
        for (std::size_t offset = 0; offset < part.size(); offset += smallest_page) {
            const auto page = std::span(buffer).subspan(offset, smallest_page);
            if (!is_all_read && !os::copy_from_unchecked(page, part.start + offset)) continue;
            if (!os::is_all_zero(page))
                std::memcpy(retained.retained_for(part).data() + offset, page.data(), page.size());
        }
        if (empties_original && part.start - retained.original.start >= held_twice)
            os::discard_pages(part);
        rest.start = part.end;
    }
}

/// Pages that the program itself may not read were left out above.
void copy_protected_contents(const Segment& segment, const RetainedPages& retained) {
    if (segment.protection && (*segment.protection & PROT_READ) == 0) {
        const os::AddressRange copy = retained.retained_for(segment.place);
        segment.read(segment.place.start, {copy.data(), copy.size()});
    }
}

/// A second view cannot be had of huge pages, nor under valgrind.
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
        for (const Segment& segment : selection) copy_protected_contents(segment, *retained);
        copy_contents(*retained, method == Method::view_or_move);
    }
    for (Segment& segment : selection) move_into(table_, segment, retained);
}

void Retention::finish(os::AddressRange before, os::AddressRange now) {
    const os::AddressRange left = now.moved_to(before.start);
    while (taken_ != nullptr) {
        RetainedPages& retained = *std::exchange(taken_, taken_->next);
        if (const os::AddressRange part = retained.original & left; !part.empty()) {
            PinTable::Selection selection = table_.select(retained.retained_for(part), any_segment);
            for (Segment& segment : selection)
                give_back(segment,
                          now.start + (retained.original_of(segment.place).start - left.start));
            PinTable::resume_direct_access(selection);
        }
        for (Segment& segment : table_.select(retained.pages, any_segment)) segment.is_gone = true;
        table_.release(retained);
    }
}

void Retention::give_back(Segment& segment, std::uintptr_t address) {
    if (!os::is_mapped(address)) return;  // an mmap that fails may have unmapped all the same
    const os::AddressRange written = segment.place & segment.retained->written;
    if (!written.empty() && !segment.retained->is_view) {
        os::copy_to_protected(address + (written.start - segment.place.start),
                              {written.data(), written.size()},
                              segment.protection.value_or(PROT_READ | PROT_WRITE));
    }
    table_.update(segment, [&] {
        segment.place = segment.place.moved_to(address);
        segment.retained = nullptr;
    });
}

void back_up(PinTable& table, os::AddressRange pages, PinTable::Accept accept) {
    table.for_each_run(pages, accept, [&](os::AddressRange run) {
        PinTable::Selection selection = table.select(run, accept);
        RetainedPages* backup =
            table.retain({.pages = os::map_pages(run.size()), .original = run, .is_backup = true});
        if (backup != nullptr) copy_contents(*backup, false);
        for (Segment& segment : selection) {
            table.update(segment, [&] {
                segment.may_vanish = true;
                segment.retained = backup;
            });
        }
        if (backup != nullptr) table.release(*backup);
    });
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
