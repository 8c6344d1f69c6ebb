#pragma once

#include "device/memory/pinning/memory_observer.hpp"
#include "device/memory/pinning/pin_table.hpp"

// A hardware adapter keeps the pinned pages when the program unmaps them. These functions imitate
// that by moving segments to ShadowPages.
namespace softhca::device {

/// Moves segments to shadow pages for one call that may unmap the originals, and moves them back if
/// the call fails.
class ShadowTransaction {
public:
    ShadowTransaction() = default;
    ShadowTransaction(const ShadowTransaction&) = delete;

    /// Shadows the pages before the call. Private pages are copied, or moved for an unmap. Shared
    /// pages get a view, except that a discard leaves them alone and a truncate copies them.
    void take(os::AddressRange pages, PageChange kind) REQUIRES(pin_table());
    bool has_taken() const { return taken_ != nullptr; }

    /// Follows the call. If the pages are still there, the adapter returns to them, and copies back
    /// what it has written meanwhile.
    void finish(bool have_gone) REQUIRES(pin_table());

private:
    void take_from_one_mapping(os::AddressRange pages, PageChange kind) REQUIRES(pin_table());
    ShadowPages* taken_ = nullptr;
};

/// Keeps the adapter off these pages while this thread moves them.
void begin_move(os::AddressRange pages) REQUIRES(pin_table());

/// The pages now begin at `start`, or are lost if that is 0. With `has_given_up`, a move makes
/// their registrations stale.
void finish_move(os::AddressRange pages, std::uintptr_t start, bool has_given_up)
    REQUIRES(pin_table());

/// Copies the accepted segments on these pages, which the program may lose without notice. From now
/// on the adapter writes to both the pages and the copy.
void back_up(os::AddressRange pages, PinTable::Accept accept) REQUIRES(pin_table());

/// Drops the backups of the segments within `bytes`, which the program has kept after all.
void drop_backups(os::AddressRange bytes) REQUIRES(pin_table());

/// The program has lost these pages. The accepted segments move to their backups, or to zeros.
void note_loss(os::AddressRange pages, PinTable::Accept accept) REQUIRES(pin_table());

/// The same for those of the pages that `is_lost` returns true for.
void find_losses(os::AddressRange pages, PinTable::Accept accept,
                 os::FunctionRef<bool(std::uintptr_t page)> is_lost) REQUIRES(pin_table());

}  // namespace softhca::device
