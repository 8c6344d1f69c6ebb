#include "device/memory/pinning/memory_observer.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <mutex>

#include "device/memory/pinning/retention.hpp"
#include "os/address_space.hpp"
#include "os/file_mappings.hpp"
#include "os/signal_deferral.hpp"

/// The end of glibc's main heap. sbrk(0) would tell it too, but through other people's hooks.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): glibc chose the name
extern "C" void* __curbrk;

namespace softhca::device {
namespace {

constexpr os::AddressRange every_page{0, std::uintptr_t{1} << 62};

std::uintptr_t end_of_heap() {
    const void* end = std::atomic_ref(__curbrk).load(std::memory_order_relaxed);
    return os::AddressRange::of(end, 0).pages().end;
}

/// One of the program's memory calls, from before the real call until after it.
class ObservedCall {
public:
    explicit ObservedCall(PinTable& table) : table_(table) {
        if (is_safe_ && thread_.memory_calls++ == 0) table_.memory_calls().lock_shared();
    }

    ObservedCall(const ObservedCall&) = delete;

    ~ObservedCall() {
        if (is_safe_ && --thread_.memory_calls == 0) table_.memory_calls().unlock_shared();
    }

    bool may_concern(os::AddressRange range) const {
        return is_safe_ && !table_.is_empty() && table_.filter().may_overlap(range);
    }

    bool may_concern_any() const { return is_safe_ && !table_.is_empty(); }

    /// Runs `step` under the table's lock, and hides what it does to errno.
    template <typename Step>
    void locked(Step step) const {
        const int saved = errno;
        const std::lock_guard lock(table_);
        step();
        errno = saved;
    }

    /// Another thread may get the same addresses, and register them, as soon as the real call has
    /// freed them. What we find after that call concerns only the pins from before it.
    bool was_there_before(const Segment& segment) const { return segment.pin->serial <= serial_; }

private:
    const os::SignalDeferral deferral_{};
    PinTable& table_;
    os::ThreadState& thread_ = *os::ThreadState::current();
    const bool is_safe_ = !table_.is_forking_here();
    const std::uint64_t serial_ = table_.last_serial();
};

class Observer final : public MemoryObserver {
public:
    const PageFilter& filter() const override { return table_.filter(); }

    void change(os::AddressRange pages, PageChange kind, Call<os::AddressRange> call) override {
        const ObservedCall observed(table_);
        Retention retention(table_);
        if (observed.may_concern(pages))
            observed.locked([&] { retention.take(pages, method_for(pages, kind)); });
        const os::AddressRange now = call();
        if (retention.has_taken()) observed.locked([&] { retention.finish(pages, now); });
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

    void free(os::AddressRange block, Call<void> call) override {
        const ObservedCall observed(table_);
        bool is_backed_up = false;
        if (observed.may_concern(block) && !table_.filter().is_exempt(block))
            observed.locked([&] { is_backed_up = back_up_block(block); });
        call_allocator(observed, call);
        if (is_backed_up) observed.locked([&] { find_discarded(observed, block.pages()); });
    }

    void trim(Call<void> call) override {
        const ObservedCall observed(table_);
        if (!observed.may_concern_any()) return call();
        observed.locked([&] { back_up(table_, every_page, has_backup); });
        call_allocator(observed, call);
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

    void note_userfaultfd() override { has_userfaultfd_ = true; }
    bool has_userfaultfd() const override { return has_userfaultfd_; }

    void note_new_mapping(os::AddressRange pages) override {
        const ObservedCall observed(table_);
        if (observed.may_concern(pages))
            observed.locked([&] { note_loss(table_, pages, any_segment); });
    }

private:
    using Take = os::FunctionRef<void(os::AddressRange)>;

    static constexpr auto has_backup = [](const Segment& segment) { return segment.has_backup(); };

    static Retention::Method method_for(os::AddressRange pages, PageChange kind) {
        if (kind == PageChange::discard) return Retention::Method::copy_private;
        // Even munmap fails if its range leaves the address space.
        const bool is_certain = kind == PageChange::unmap && os::is_mapped(pages.end - 1);
        return is_certain ? Retention::Method::view_or_move : Retention::Method::view_or_copy;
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

    /// glibc shrinks its main heap by a call of its own, which we see only in the result.
    void call_allocator(const ObservedCall& observed, Call<void> call) {
        const std::uintptr_t former_end = end_of_heap();
        call();
        const os::AddressRange lost{end_of_heap(), former_end};
        if (!observed.may_concern(lost)) return;
        observed.locked([&] {
            note_loss(table_, lost,
                      [&](const Segment& one) { return observed.was_there_before(one); });
        });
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
        if (observed.may_concern_any() && !find(take)) observed.locked([&] { distrust_all(); });
        errno = saved;
        const os::AddressRange left = call() ? os::AddressRange{} : every_page;
        if (retention.has_taken()) observed.locked([&] { retention.finish(every_page, left); });
    }

    void distrust_all() {
        const auto is_trusted = [](const Segment& segment) { return !segment.may_vanish; };
        for (Segment& segment : table_.select(every_page, is_trusted))
            table_.update(segment, [&] { segment.may_vanish = true; });
    }

    PinTable& table_ = PinTable::of_this_process();
    std::atomic<bool> has_userfaultfd_ = false;
};

}  // namespace

MemoryObserver& memory_observer() {
    static Observer observer;  // it has no destructor
    return observer;
}

}  // namespace softhca::device
