#pragma once

#include <sys/stat.h>

#include <cstdint>

#include "device/memory/pinning/page_filter.hpp"
#include "os/function_ref.hpp"

namespace softhca::device {

/// What a call is about to do to some pages.
enum class PageChange {
    unmap,    ///< it cannot fail, so their memory may be freed as soon as it has been copied
    remap,    ///< it may unmap them, move them, or fail
    discard,  ///< it empties private pages, and leaves shared ones alone
};

/// Hears from the shim of every call by which the program changes its memory, and moves the adapter
/// off the addresses first. Each function makes the real call through `call`.
///
/// They may run on any thread, and inside the program's allocator. So they never allocate, and
/// wait for no thread that may. UCX and its like deregister from inside the real call, so no lock
/// that a verb needs is held across it. They leave errno as the real call did.
class MemoryObserver {
public:
    template <typename Result>
    using Call = os::FunctionRef<Result()>;

    virtual const PageFilter& filter() const = 0;

    /// `call` returns what is left of `pages` at the address where that is now: all if it failed,
    /// a first part of them, or nothing.
    virtual void change(os::AddressRange pages, PageChange kind, Call<os::AddressRange> call) = 0;

    /// `call` returns whether it succeeded. Nobody hooks mprotect, so this one holds a lock.
    virtual void protect(os::AddressRange pages, int protection, Call<bool> call) = 0;

    /// For MADV_FREE, after which the kernel may empty the pages whenever it likes.
    virtual void free_lazily(os::AddressRange pages, Call<void> call) = 0;

    /// libc gets `block` back. It may hand it out again, or unmap it without our knowing.
    virtual void free(os::AddressRange block, Call<void> call) = 0;

    /// For malloc_trim, which may empty any page that has been freed.
    virtual void trim(Call<void> call) = 0;

    /// `call` returns whether it has removed these whole pages, given by offset, from the file.
    virtual void truncate(const struct stat& file, os::AddressRange offsets, Call<bool> call) = 0;

    /// For MADV_REMOVE, which does the same to whatever file is mapped at `pages`.
    virtual void remove(os::AddressRange pages, Call<bool> call) = 0;

    /// The program has mapped these pages anew, so what was registered there has gone unseen.
    virtual void note_new_mapping(os::AddressRange pages) = 0;

    /// The program has opened a userfaultfd, and so may handle some of its page faults itself.
    virtual void note_userfaultfd() = 0;
    virtual bool has_userfaultfd() const = 0;

protected:
    ~MemoryObserver() = default;
};

MemoryObserver& memory_observer();

}  // namespace softhca::device
