#pragma once

#include <cstdint>

#include "device/memory/pinning/pin_table.hpp"

// How the adapter keeps pages that the program gives up. The caller holds the table's lock.
namespace softhca::device {

/// Takes the adapter off the program's addresses for the length of one call that may change them.
class Retention {
public:
    enum class Method {
        view_or_copy,  ///< shared pages stay shared
        view_or_move,  ///< the same, and the program's private pages may be emptied
        copy_private,  ///< shared pages are left alone
        copy,          ///< even shared pages, since they are about to leave their file
    };

    explicit Retention(PinTable& table) : table_(table) {}
    Retention(const Retention&) = delete;

    /// Before the call.
    void take(os::AddressRange pages, Method method);
    bool has_taken() const { return taken_ != nullptr; }

    /// After it. If the pages are still there, the adapter returns to them with what it has
    /// written.
    void finish(bool have_gone);

private:
    void take_from_one_mapping(os::AddressRange pages, Method method);
    void give_back(const RetainedPages& retained);

    PinTable& table_;
    RetainedPages* taken_ = nullptr;
};

/// Keeps the adapter off these pages while this thread moves them.
void begin_move(PinTable& table, os::AddressRange pages);

/// They now begin at `start`, or are lost if that is 0. With `has_given_up`, the program must not
/// count on their registrations any more, if they did move.
void finish_move(PinTable& table, os::AddressRange pages, std::uintptr_t start, bool has_given_up);

/// Copies the accepted segments on these pages, which the program keeps for now but may lose
/// without our knowing beforehand. From now on the adapter writes to both.
void back_up(PinTable& table, os::AddressRange pages, PinTable::Accept accept);

/// These bytes have turned out to stay, so the segments within them need no backups.
void drop_backups(PinTable& table, os::AddressRange bytes);

/// The program has lost these pages. The accepted segments go on with their backups, or as zeros.
void note_loss(PinTable& table, os::AddressRange pages, PinTable::Accept accept);

/// The same for those of the pages that `is_lost` returns true for.
void find_losses(PinTable& table, os::AddressRange pages, PinTable::Accept accept,
                 os::FunctionRef<bool(std::uintptr_t page)> is_lost);

}  // namespace softhca::device
