#pragma once

#include <sys/stat.h>

#include <cstdint>

#include "device/memory/pinning/page_filter.hpp"
#include "os/function_ref.hpp"

namespace softhca::device {

/// What a call is about to do to some pages.
enum class PageChange {
    unmap,     ///< it hardly ever fails, so they may be taken from the program beforehand
    replace,   ///< it may unmap them, or fail
    discard,   ///< it empties private pages, and leaves shared ones alone
    truncate,  ///< it removes them from their file, and so from every mapping of it
};

/// The shim reports to this every call by which the program changes its memory, so that registered
/// pages can be shadowed first. Each function makes the real call through `call`.
///
/// They may run on any thread, and inside the program's allocator. So they never allocate, and
/// wait for no thread that may. UCX and its like deregister from inside the real call, so no lock
/// that a verb needs is held across it. They leave errno as the real call did.
class MemoryObserver {
public:
    template <typename Result>
    using Call = os::FunctionRef<Result()>;
    /// Gives a block back to the allocator.
    using Release = void (*)(void* block) noexcept;

    virtual const PageFilter& filter() const = 0;

    /// `call` returns whether the pages have gone.
    virtual void change(os::AddressRange pages, PageChange kind, Call<bool> call) = 0;

    /// `call` returns where the pages begin afterwards, or 0 if they have gone. `has_given_up` is
    /// for realloc, whose caller cannot know whether the pages or only their bytes will move.
    virtual void move(os::AddressRange pages, bool has_given_up, Call<std::uintptr_t> call) = 0;

    /// `call` returns whether it succeeded. No registration cache hooks mprotect, so this one holds
    /// a lock.
    virtual void protect(os::AddressRange pages, int protection, Call<bool> call) = 0;

    /// For MADV_FREE, after which the kernel may empty the pages whenever it likes.
    virtual void free_lazily(os::AddressRange pages, Call<void> call) = 0;

    /// For free() and realloc(), after which libc may reuse `block` or unmap it without notice.
    /// `call` returns the bytes that the program has afterwards, if it is a realloc.
    virtual void free(os::AddressRange block, Call<os::AddressRange> call) = 0;

    /// Whether --strict wants to know that the program frees this block.
    virtual bool is_monitored(os::AddressRange block) = 0;

    /// Tells --strict of such a free(), before any other function here does. It may allocate.
    /// Returns true if --strict keeps the block, and will call `release` later. It keeps none if
    /// that is null.
    virtual bool offer_to_monitor(os::AddressRange block, Release release) = 0;

    /// For dlclose, which may unmap any library.
    virtual void unload(Call<void> call) = 0;

    /// For malloc_trim, which may empty any page that has been freed.
    virtual void trim(Call<void> call) = 0;

    /// `call` returns whether it has removed these whole pages, given by offset, from the file.
    virtual void truncate(const struct stat& file, os::AddressRange offsets, Call<bool> call) = 0;

    /// For MADV_REMOVE, which does the same to whatever file is mapped at `pages`.
    virtual void remove(os::AddressRange pages, Call<bool> call) = 0;

    /// See os::has_userfaultfd.
    virtual void note_userfaultfd() = 0;

    /// These pages have gone without notice. It affects only pins up to `serial`, since another
    /// thread may have mapped and registered the same addresses again.
    virtual void note_loss(os::AddressRange pages, std::uint64_t serial) = 0;

protected:
    ~MemoryObserver() = default;
};

MemoryObserver& memory_observer();

}  // namespace softhca::device
