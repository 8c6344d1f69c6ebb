#include "verbs-provider/strict/buffer_use.hpp"

#include <algorithm>
#include <array>

#include "os/address_space.hpp"
#include "verbs-provider/strict/range_index.hpp"

namespace softhca::provider::strict {
namespace {

struct UseIndexes {
    RangeIndex<BufferUse> all;
    RangeIndex<BufferUse> watched;
};

UseIndexes& uses() REQUIRES(buffer_mutex) {
    static auto& indexes = *new UseIndexes;  // never destroyed: exit handlers use verbs
    return indexes;
}

}  // namespace

BufferUse::BufferUse(ByteRange bytes, transport::Access kind, std::weak_ptr<device::Pin> pin,
                     std::uint64_t work_id, Stack post)
    : range(bytes), access(kind), id(work_id), posting(std::move(post)), pin_(std::move(pin)) {
    const os::LockGuard lock(buffer_mutex);
    const bool is_shared = is_in_use(range);
    note_other_use(range);
    uses().all.insert(*this);
    if (access != transport::Access::local_read && !is_shared && checks.has(Check::receive_buffer))
        start_watching();
}

BufferUse::~BufferUse() {
    const os::SignalDeferral deferral;
    const os::LockGuard lock(buffer_mutex);
    stop_watching();
    uses().all.erase(*this);
}

bool BufferUse::read(std::uintptr_t address, std::span<std::uint8_t> to) const {
    const std::shared_ptr<device::Pin> pin = pin_.lock();
    return pin ? pin->read(address, to) == device::Pin::Outcome::done
               : os::try_copy_from(to, address);
}

// Stores

std::optional<Store> BufferUse::store() const {
    const os::LockGuard lock(buffer_mutex);
    return store_;
}

void BufferUse::start_watching() try {
    as_posted_.resize(std::min(range.size(), watched_bytes));
    if (!read(range.start, as_posted_)) return stop_watching();
    uses().watched.insert(*this);
} catch (const std::bad_alloc&) {
    stop_watching();
}

void BufferUse::stop_watching() {
    uses().watched.erase(*this);
    as_posted_ = std::vector<std::uint8_t>();
}

void BufferUse::look_for_store() {
    static std::array<std::uint8_t, watched_bytes> copy;
    const auto now = std::span(copy).first(as_posted_.size());
    if (!read(range.start, now) || std::equal(now.begin(), now.end(), as_posted_.begin())) return;
    for (std::size_t i = 0; i < now.size(); ++i) {
        if (now[i] == as_posted_[i]) continue;
        if (!store_) store_ = Store{{{range.start + i}}, now[i]};
        store_->range.end = range.start + i + 1;
        if (store_->fill != now[i]) store_->fill.reset();
    }
}

bool BufferUse::is_in_use(os::AddressRange bytes) {
    return uses().all.find(bytes) != nullptr;
}

void BufferUse::note_other_use(os::AddressRange bytes) {
    while (BufferUse* use = uses().watched.find(bytes)) use->stop_watching();
}

void BufferUse::note_access(transport::Access kind, os::AddressRange bytes) {
    while (BufferUse* use = uses().watched.find(bytes)) {
        if (use->access == kind) use->look_for_store();
        use->stop_watching();
    }
}

// Frees

Stack BufferUse::freeing() const {
    const os::LockGuard lock(buffer_mutex);
    return freeing_;
}

void BufferUse::note_free(os::AddressRange block, const Stack& call) {
    note_other_use(block);  // the allocator stores into it
    uses().all.find(block, [&](BufferUse& use) REQUIRES(buffer_mutex) {
        if (!use.freeing_) {
            use.freed_ = block;
            use.freeing_ = call;
        }
        return false;
    });
}

std::pair<const BufferUse*, Stack> BufferUse::find_freed(transport::Access kind,
                                                         os::AddressRange bytes) {
    const auto is_of_kind = [&](const BufferUse& use) { return use.access == kind; };
    const auto is_intact = [&](const BufferUse& use) REQUIRES(buffer_mutex) {
        return is_of_kind(use) && !use.freed_.overlaps(bytes);
    };
    if (uses().all.find(bytes, is_intact) != nullptr) return {};
    const BufferUse* use = uses().all.find(bytes, is_of_kind);
    return {use, use != nullptr ? use->freeing_ : nullptr};
}

}  // namespace softhca::provider::strict
