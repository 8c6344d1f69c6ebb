#include "device/memory/pinning/memory_observer.hpp"

#include <link.h>
#include <sys/mman.h>

#include <cerrno>

#include "device/memory/pinning/observed_call.hpp"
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

class Observer final : public MemoryObserver {
public:
    const PageFilter& filter() const override { return table_.filter(); }

    void change(os::AddressRange pages, PageChange kind, Call<bool> call) override {
        const ObservedCall observed(table_);
        Retention retention(table_);
        if (observed.may_concern(pages))
            observed.locked([&] { retention.take(pages, method_for(kind)); });
        const bool have_gone = call();
        if (retention.has_taken()) observed.locked([&] { retention.finish(have_gone); });
    }

    void move(os::AddressRange pages, bool has_given_up, Call<std::uintptr_t> call) override {
        const ObservedCall observed(table_);
        if (!observed.may_concern(pages)) return static_cast<void>(call());
        const os::SignalDeferral deferral;  // traffic to the pages waits for this thread
        observed.locked([&] { begin_move(table_, pages); });
        const std::uintptr_t start = call();
        observed.locked([&] { finish_move(table_, pages, start, has_given_up); });
    }

    void protect(os::AddressRange pages, int protection, Call<bool> call) override {
        const ObservedCall observed(table_);
        if (!observed.may_concern(pages)) return static_cast<void>(call());
        int error = errno;
        observed.locked([&] {
            PinTable::Selection selection = table_.select(pages, any_segment);
            errno = error;
            const bool has_succeeded = call();
            error = errno;
            for (Segment& segment : selection) note_protection(segment, protection, has_succeeded);
            PinTable::resume_direct_access(selection);
        });
        errno = error;
    }

    void free_lazily(os::AddressRange pages, Call<void> call) override {
        const ObservedCall observed(table_);
        call();
        if (!observed.may_concern(pages)) return;
        // The kernel reclaims no page that is pinned, nor one that has been written since.
        observed.locked([&] {
            table_.for_each_run(pages, any_segment,
                                [](os::AddressRange run) { os::fault_in(run, true); });
        });
    }

    void free(os::AddressRange block, Call<os::AddressRange> call) override {
        const ObservedCall observed(table_);
        bool is_backed_up = false;
        if (observed.may_concern(block) && !table_.filter().is_exempt(block))
            observed.locked([&] { is_backed_up = back_up_block(block); });
        const os::AddressRange left = call() & block;
        if (!is_backed_up) return;
        observed.locked([&] {
            if (!left.empty()) drop_backups(table_, left);
            find_discarded(observed, block.pages());
        });
    }

    void unload(Call<void> call) override {
        const ObservedCall observed(table_);
        const auto with_libraries = [&](os::FunctionRef<void(os::AddressRange)> step) {
            for_each_library_segment([&](os::AddressRange pages) {
                if (observed.may_concern(pages)) observed.locked([&] { step(pages); });
            });
        };
        const auto lacks_backup = [](const Segment& segment) {
            return segment.retained == nullptr;
        };
        os::AddressRange backed_up;
        ++unloads_;
        with_libraries([&](os::AddressRange pages) {
            back_up(table_, pages, lacks_backup);
            backed_up = backed_up | pages;
        });
        call();
        if (!backed_up.empty()) {
            observed.locked([&] {
                find_losses(table_, backed_up, has_backup,
                            [](auto page) { return !os::is_mapped(page); });
            });
            // Another call may still be counting on the backups of the libraries that are left.
            with_libraries([&](os::AddressRange pages) {
                if (unloads_ == 1) drop_backups(table_, pages);
            });
        }
        --unloads_;
    }

    void trim(Call<void> call) override {
        const ObservedCall observed(table_);
        if (!observed.may_concern_any()) return call();
        observed.locked([&] { back_up(table_, every_page, has_backup); });
        call();
        observed.locked([&] { find_discarded(observed, every_page); });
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
        const ObservedCall observed(table_);
        if (!observed.may_concern(pages)) return;
        const auto is_older = [&](const Segment& segment) { return segment.pin->serial <= serial; };
        observed.locked([&] { device::note_loss(table_, pages, is_older); });
    }

private:
    using Take = os::FunctionRef<void(os::AddressRange)>;

    static constexpr auto has_backup = [](const Segment& segment) { return segment.has_backup(); };

    static Retention::Method method_for(PageChange kind) {
        if (kind == PageChange::discard) return Retention::Method::copy_private;
        return kind == PageChange::unmap ? Retention::Method::view_or_move
                                         : Retention::Method::view_or_copy;
    }

    static os::AddressRange pages_at(os::AddressRange offsets, const os::FileMapping& mapping) {
        const os::AddressRange part = offsets & mapping.pages.moved_to(mapping.offset);
        if (part.empty()) return {};
        return part.moved_to(mapping.pages.start + (part.start - mapping.offset));
    }

    void note_protection(Segment& segment, int protection, bool has_succeeded) {
        const bool writes = segment.pin->is_writable;
        const int needed = writes ? PROT_READ | PROT_WRITE : PROT_READ;
        // An mprotect that fails may have changed some of the pages.
        if (!has_succeeded && (segment.protection || os::is_accessible(segment.place, writes)))
            return;
        table_.update(segment, [&] {
            const bool suffices = has_succeeded && (protection & needed) == needed;
            segment.protection = suffices ? std::nullopt : std::optional(protection);
        });
    }

    /// Returns whether the block holds registered bytes that needed it.
    bool back_up_block(os::AddressRange block) {
        // Small blocks are often cut from a large one that was freed. Copying their pages each time
        // would make free() hundreds of times slower, and only refresh bytes that nobody may read.
        const bool refreshes = block.size() > PageFilter::small_block;
        const auto needs_it = [&](const Segment& segment) {
            return segment.place.overlaps(block) && !segment.is_retained() &&
                   (refreshes || !segment.has_backup());
        };
        if (!table_.holds(block, needs_it)) {
            table_.filter().exempt(block);
            return false;
        }
        back_up(table_, block.pages(), needs_it);
        return true;
    }

    /// Making their backups has just made the pages resident.
    void find_discarded(const ObservedCall& observed, os::AddressRange pages) {
        const auto is_candidate = [&](const Segment& segment) {
            return segment.has_backup() && observed.was_there_before(segment);
        };
        find_losses(table_, pages, is_candidate, [](auto page) { return os::was_discarded(page); });
    }

    /// `find` passes on the pages that map what `call` removes, or returns false if it cannot tell.
    void remove_from_files(Call<bool> call, os::FunctionRef<bool(Take)> find) {
        const ObservedCall observed(table_);
        Retention retention(table_);
        const auto take = [&](os::AddressRange pages) {
            if (observed.may_concern(pages))
                observed.locked([&] { retention.take(pages, Retention::Method::copy); });
        };
        const int saved = errno;
        if (observed.may_concern_any() && !find(take))
            observed.locked([&] { check_every_access(); });
        errno = saved;
        const bool have_gone = call();
        if (retention.has_taken()) observed.locked([&] { retention.finish(have_gone); });
    }

    void check_every_access() {
        const auto is_unchecked = [](const Segment& segment) { return !segment.may_vanish; };
        for (Segment& segment : table_.select(every_page, is_unchecked))
            table_.update(segment, [&] { segment.may_vanish = true; });
    }

    PinTable& table_ = PinTable::of_this_process();
    std::atomic<unsigned> unloads_ = 0;  ///< under way
};

}  // namespace

MemoryObserver& memory_observer() {
    static Observer observer;  // it has no destructor
    return observer;
}

}  // namespace softhca::device
