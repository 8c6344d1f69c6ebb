#include "device/memory/pinning/memory_observer.hpp"

#include <link.h>
#include <sys/mman.h>

#include <cerrno>
#include <functional>

#include "device/memory/pinning/memory_monitor.hpp"
#include "device/memory/pinning/shadowing.hpp"
#include "os/address_space.hpp"
#include "os/file_mappings.hpp"
#include "os/signal_deferral.hpp"

namespace softhca::device {
namespace {

constexpr os::AddressRange every_page{0, std::uintptr_t{1} << 62};

void for_each_library_segment(os::FunctionRef<void(os::AddressRange)> visit) {
    const auto visit_object = [](dl_phdr_info* object, std::size_t, void* erased) {
        const bool is_library = *object->dlpi_name != '\0';
        for (const ElfW(Phdr) & header :
             std::span(object->dlpi_phdr, is_library ? object->dlpi_phnum : 0)) {
            const std::uintptr_t start = object->dlpi_addr + header.p_vaddr;
            if (header.p_type == PT_LOAD)
                (*static_cast<decltype(visit)*>(erased))(
                    os::AddressRange{start, start + header.p_memsz}.pages());
        }
        return 0;
    };
    dl_iterate_phdr(visit_object, &visit);
}

/// Spans one of the program's memory calls, and holds PinTable::memory_calls() shared meanwhile.
class ObservedCall {
public:
    // Not analysed, since only a thread's outermost call takes the lock.
    ObservedCall() NO_THREAD_SAFETY_ANALYSIS {
        if (is_safe_ && thread_.memory_calls++ == 0) pin_table().memory_calls().lock_shared();
    }
    ObservedCall(const ObservedCall&) = delete;
    ~ObservedCall() NO_THREAD_SAFETY_ANALYSIS {
        if (is_safe_ && --thread_.memory_calls == 0) pin_table().memory_calls().unlock_shared();
    }

    bool may_concern_any() const { return is_safe_ && !pin_table().is_empty(); }
    bool may_concern(os::AddressRange range) const {
        return may_concern_any() && pin_table().filter().may_overlap(range);
    }

    /// Whether the segment's pin is older than this call. Another thread may map and register the
    /// same addresses as soon as the real call has freed them.
    bool was_there_before(const PinSegment& segment) const {
        return segment.pin->serial <= serial_;
    }

private:
    os::ThreadState& thread_ = *os::ThreadState::current();
    /// False if the lock cannot be taken: in a fork, or if another library's hook has called back
    /// into the shim, through syscall(), while this thread holds the lock.
    const bool is_safe_ = !thread_.holds_pin_table && !pin_table().is_forking_here();
    const std::uint64_t serial_ = pin_table().filter().last_serial();
};

/// Runs `step` under the table's lock, with signals deferred, and preserves errno.
void with_table_locked(os::FunctionRef<void()> step) {
    const int saved = errno;
    const os::SignalDeferral deferral;
    const os::LockGuard lock(pin_table());
    os::ThreadState::current()->holds_pin_table = true;
    step();
    os::ThreadState::current()->holds_pin_table = false;
    errno = saved;
}

class PinObserver final : public MemoryObserver {
public:
    const PageFilter& filter() const override { return filter_; }

    void change(os::AddressRange pages, PageChange kind, Call<bool> call) override {
        const ObservedCall observed;
        shadow_during(observed, call, kind, [&](Take take) { take(pages); });
    }

    void move(os::AddressRange pages, bool has_given_up, Call<std::uintptr_t> call) override {
        const ObservedCall observed;
        if (!observed.may_concern(pages)) return static_cast<void>(call());
        const os::SignalDeferral deferral;  // traffic to the pages waits for this thread
        with_table_locked([&]() REQUIRES(pin_table()) { begin_move(pages); });
        const std::uintptr_t start = call();
        with_table_locked([&]() REQUIRES(pin_table()) { finish_move(pages, start, has_given_up); });
    }

    void protect(os::AddressRange pages, int protection, Call<bool> call) override {
        const ObservedCall observed;
        if (!observed.may_concern(pages)) return static_cast<void>(call());
        int error = errno;
        with_table_locked([&]() REQUIRES(pin_table()) {
            PinTable::Selection selection = pin_table().select(pages, any_segment);
            errno = error;
            const bool has_succeeded = call();
            error = errno;
            for (PinSegment& segment : selection)
                note_protection(segment, protection, has_succeeded);
            pin_table().resume_direct_access(selection);
        });
        errno = error;
    }

    void free_lazily(os::AddressRange pages, Call<void> call) override {
        const ObservedCall observed;
        call();
        if (!observed.may_concern(pages)) return;
        // The kernel would not reclaim pinned pages. It also keeps those that are written after
        // MADV_FREE, so write to them.
        with_table_locked([&]() REQUIRES(pin_table()) {
            pin_table().for_each_run(pages, any_segment,
                                     [](os::AddressRange run) { os::fault_in(run, true); });
        });
    }

    void free(os::AddressRange block, Call<os::AddressRange> call) override {
        const ObservedCall observed;
        bool is_backed_up = false;
        if (observed.may_concern(block) && !pin_table().filter().is_exempt(block))
            with_table_locked([&]() REQUIRES(pin_table()) { is_backed_up = back_up_block(block); });
        const os::AddressRange left = call() & block;
        if (!is_backed_up) return;
        with_table_locked([&]() REQUIRES(pin_table()) {
            if (!left.empty()) drop_backups(left);
            find_discarded(observed, block.pages());
        });
    }

    bool is_monitored(os::AddressRange block) override {
        if (memory_monitor == nullptr) return false;
        // The provider frees its own blocks with signals deferred, and may hold the monitor's lock.
        const os::ThreadState& thread = *os::ThreadState::current();
        if (thread.deferrals > 0 || thread.memory_calls > 0) return false;
        bool is_registered = false;
        if (const ObservedCall observed; observed.may_concern(block))
            with_table_locked([&]() REQUIRES(pin_table()) {
                is_registered = pin_table().holds(block, any_segment);
            });
        return is_registered;
    }

    bool offer_to_monitor(os::AddressRange block, Release release) override {
        return is_monitored(block) && memory_monitor.load()->free(block, release);
    }

    void unload(Call<void> call) override {
        const ObservedCall observed;
        const auto with_libraries = [&](os::FunctionRef<void(os::AddressRange)> step) {
            for_each_library_segment([&](os::AddressRange pages) {
                if (observed.may_concern(pages)) with_table_locked([&] { step(pages); });
            });
        };
        os::AddressRange backed_up;
        ++unloads_;
        with_libraries([&](os::AddressRange pages) REQUIRES(pin_table()) {
            back_up(pages, [](const PinSegment& segment) { return segment.shadow == nullptr; });
            backed_up = backed_up | pages;
        });
        call();
        if (!backed_up.empty()) {
            with_table_locked([&]() REQUIRES(pin_table()) {
                find_losses(backed_up, has_backup, [](auto page) { return !os::is_mapped(page); });
            });
            // Another dlclose may still need the backups of the libraries that are left.
            with_libraries([&](os::AddressRange pages) REQUIRES(pin_table()) {
                if (unloads_ == 1) drop_backups(pages);
            });
        }
        --unloads_;
    }

    void trim(Call<void> call) override {
        const ObservedCall observed;
        if (!observed.may_concern_any()) return call();
        with_table_locked([&]() REQUIRES(pin_table()) { back_up(every_page, has_backup); });
        call();
        with_table_locked([&]() REQUIRES(pin_table()) { find_discarded(observed, every_page); });
    }

    void truncate(const struct stat& file, os::AddressRange offsets, Call<bool> call) override {
        remove_from_files(call, [&](Take take) {
            return os::for_each_file_mapping([&](const os::FileMapping& mapping) {
                if (mapping.is_of(file)) take(pages_at(offsets, mapping));
            });
        });
    }

    void remove(os::AddressRange pages, Call<bool> call) override {
        remove_from_files(call, [&](Take take) {
            return os::for_each_file_mapping([&](const os::FileMapping& named) {
                const os::AddressRange part = named.pages & pages;
                if (part.empty()) return;
                const auto offsets = part.moved_to(named.offset + (part.start - named.pages.start));
                os::for_each_file_mapping([&](const os::FileMapping& mapping) {
                    if (mapping.device == named.device && mapping.inode == named.inode)
                        take(pages_at(offsets, mapping));
                });
            });
        });
    }

    void note_userfaultfd() override { os::has_userfaultfd = true; }

    void note_loss(os::AddressRange pages, std::uint64_t serial) override {
        const ObservedCall observed;
        if (!observed.may_concern(pages)) return;
        const auto is_older = [&](const PinSegment& segment) {
            return segment.pin->serial <= serial;
        };
        with_table_locked([&]() REQUIRES(pin_table()) { device::note_loss(pages, is_older); });
    }

private:
    using Take = os::FunctionRef<void(os::AddressRange)>;

    static constexpr auto has_backup = std::mem_fn(&PinSegment::has_backup);

    static os::AddressRange pages_at(os::AddressRange offsets, const os::FileMapping& mapping) {
        const os::AddressRange part = offsets & mapping.pages.moved_to(mapping.offset);
        if (part.empty()) return {};
        return part.moved_to(mapping.pages.start + (part.start - mapping.offset));
    }

    static void note_protection(PinSegment& segment, int protection, bool has_succeeded)
        REQUIRES(pin_table()) {
        const bool writes = segment.pin->is_writable;
        const int needed = writes ? PROT_READ | PROT_WRITE : PROT_READ;
        // An mprotect that fails may have changed some of the pages.
        if (!has_succeeded && (segment.protection || os::is_accessible(segment.current, writes)))
            return;
        pin_table().update(segment, [&] {
            const bool suffices = has_succeeded && (protection & needed) == needed;
            segment.protection = suffices ? std::nullopt : std::optional(protection);
        });
    }

    /// Backs up the registered pages of a block that is about to be freed. Returns false if none
    /// needed that.
    static bool back_up_block(os::AddressRange block) REQUIRES(pin_table()) {
        // Small blocks are often cut from a large one that was freed. Copying their pages each time
        // would make free() hundreds of times slower, and only refresh bytes that nobody may read.
        const bool refreshes = block.size() > PageFilter::small_block;
        const auto needs_it = [&](const PinSegment& segment) {
            return segment.current.overlaps(block) && !segment.is_shadowed() &&
                   (refreshes || !segment.has_backup());
        };
        if (!pin_table().holds(block, needs_it)) {
            if (memory_monitor == nullptr || !pin_table().holds(block, any_segment))
                pin_table().filter().exempt(block);
            return false;
        }
        back_up(block.pages(), needs_it);
        return true;
    }

    /// Making the backups has made the pages resident, so the call has discarded any that is not.
    static void find_discarded(const ObservedCall& observed, os::AddressRange pages)
        REQUIRES(pin_table()) {
        const auto is_candidate = [&](const PinSegment& segment) {
            return segment.has_backup() && observed.was_there_before(segment);
        };
        find_losses(pages, is_candidate, [](auto page) { return os::was_discarded(page); });
    }

    /// Moves the segments that `find` reports to shadow pages, and then makes `call`.
    static void shadow_during(const ObservedCall& observed, Call<bool> call, PageChange kind,
                              os::FunctionRef<void(Take)> find) {
        ShadowTransaction transaction;
        find([&](os::AddressRange pages) {
            if (observed.may_concern(pages))
                with_table_locked([&]() REQUIRES(pin_table()) { transaction.take(pages, kind); });
        });
        const bool have_gone = call();
        if (transaction.has_taken())
            with_table_locked([&]() REQUIRES(pin_table()) { transaction.finish(have_gone); });
    }

    /// `find` passes on the pages that map what `call` removes. If it returns false, since it
    /// cannot tell, every access is checked from now on.
    static void remove_from_files(Call<bool> call, os::FunctionRef<bool(Take)> find) {
        const ObservedCall observed;
        shadow_during(observed, call, PageChange::truncate, [&](Take take) {
            const int saved = errno;
            if (observed.may_concern_any() && !find(take))
                with_table_locked([]() REQUIRES(pin_table()) { check_every_access(); });
            errno = saved;
        });
    }

    static void check_every_access() REQUIRES(pin_table()) {
        const auto is_unchecked = [](const PinSegment& segment) { return !segment.may_vanish; };
        for (PinSegment& segment : pin_table().select(every_page, is_unchecked))
            pin_table().update(segment, [&] { segment.may_vanish = true; });
    }

    /// Initialising this creates the table, which must not first happen inside the allocator.
    const PageFilter& filter_ = pin_table().filter();
    std::atomic<unsigned> unloads_ = 0;  ///< the calls of dlclose that are under way
};

}  // namespace

MemoryObserver& memory_observer() {
    static PinObserver observer;  // it has no destructor
    return observer;
}

}  // namespace softhca::device
