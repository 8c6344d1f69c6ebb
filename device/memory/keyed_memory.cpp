#include "device/memory/keyed_memory.hpp"

#include <array>
#include <atomic>

#include "device/memory/pinning/ordered_copy.hpp"
#include "os/address_space.hpp"
#include "os/log.hpp"
#include "os/race_detector.hpp"
#include "os/text.hpp"

namespace softhca::device {
namespace {

using os::Hex;
using transport::Access;
using transport::Range;

struct Requirement {
    bool is_remote;
    unsigned flag;
    std::string_view flag_name;
};

constexpr Requirement requirement_for(Access access) {
    constexpr bool local = false;
    constexpr bool remote = true;
    switch (access) {
    case Access::local_read: break;
    case Access::local_write:
    case Access::receive: return {local, IBV_ACCESS_LOCAL_WRITE, "IBV_ACCESS_LOCAL_WRITE"};
    case Access::remote_read: return {remote, IBV_ACCESS_REMOTE_READ, "IBV_ACCESS_REMOTE_READ"};
    case Access::remote_write: return {remote, IBV_ACCESS_REMOTE_WRITE, "IBV_ACCESS_REMOTE_WRITE"};
    case Access::remote_atomic:
        return {remote, IBV_ACCESS_REMOTE_ATOMIC, "IBV_ACCESS_REMOTE_ATOMIC"};
    }
    return {local, 0, ""};
}

std::string_view user_of(Access access) {
    switch (access) {
    case Access::local_read: return "a send or write";
    case Access::local_write: return "the answer to a read or atomic";
    case Access::receive: return "a receive";
    case Access::remote_read: return "a peer's read";
    case Access::remote_write: return "a peer's write";
    case Access::remote_atomic: break;
    }
    return "a peer's atomic";
}

MemoryWindow::Binder new_identity() {
    static std::atomic<MemoryWindow::Binder> last = 0;
    return ++last;
}

}  // namespace

KeyedMemory::KeyedMemory(const KeyTable& keys) : keys_(&keys), identity_(new_identity()) {}

void KeyedMemory::set_domains(const ProtectionDomain* general,
                              const ProtectionDomain* for_receives) {
    protection_ = general != nullptr ? general->protection() : nullptr;
    receive_protection_ = for_receives != nullptr ? for_receives->protection() : nullptr;
}

template <typename... Parts>
std::nullptr_t KeyedMemory::refuse(const Parts&... why) {
    explanation_ = os::text(why...);
    return nullptr;
}

std::nullptr_t KeyedMemory::refuse_outside(const Grant& grant, const Range& range) {
    const bool starts_before = range.address < grant.iova;
    const std::uint64_t excess = starts_before
                                     ? grant.iova - range.address
                                     : range.address - grant.iova + range.length - grant.length;
    return refuse("the ", range.length, " bytes at ", Hex{range.address},
                  starts_before ? " start " : " end ", excess, excess == 1 ? " byte" : " bytes",
                  starts_before ? " before" : " past", " the region with key ", Hex{range.key},
                  " (", grant.length, " bytes at ", Hex{grant.iova}, ")");
}

bool KeyedMemory::refuse_unmapped(const Range& range) {
    refuse("the ", range.length, " bytes at ", Hex{range.address}, " in the on-demand region ",
           Hex{range.key}, " are not mapped for that");
    return false;
}

// Access

bool KeyedMemory::permits(Access access, const Range& range) {
    WindowLock lock;
    return locate(access, range, lock) != nullptr;
}

bool KeyedMemory::read(Access access, const Range& range, transport::FrameWriter& out) {
    WindowLock lock;
    const Grant* grant = locate(access, range, lock);
    if (grant == nullptr) return false;
    const auto append = [&] {
        const auto* source = reinterpret_cast<const std::uint8_t*>(grant->place_of(range.address));
        os::race_detector::hide([&] { out.append({source, range.length}); });
    };
    return (grant->pin != nullptr && direct_.attempt(*grant->pin, append)) ||
           read_indirectly(*grant, access, range, out);
}

bool KeyedMemory::read_indirectly(const Grant& grant, Access access, const Range& range,
                                  transport::FrameWriter& out) {
    std::array<std::uint8_t, transport::max_mtu> buffer{};
    const auto bytes = std::span(buffer).first(range.length);
    const std::uintptr_t source = grant.place_of(range.address);
    switch (grant.backing) {
    case Grant::Backing::pinned:
        if (!accept(grant.pin->read(source, bytes), grant, access, range)) return false;
        break;
    case Grant::Backing::on_demand:
        if (!os::copy_from_unchecked(bytes, source)) return refuse_unmapped(range);
        break;
    case Grant::Backing::nothing: break;
    }
    out.append(bytes);
    return true;
}

bool KeyedMemory::write(Access access, const Range& range, const std::uint8_t* bytes) {
    WindowLock lock;
    const Grant* grant = locate(access, range, lock);
    if (grant == nullptr) return false;
    const auto place = [&] {
        place_directly(grant->place_of(range.address), {bytes, range.length});
    };
    return (grant->pin != nullptr && direct_.attempt(*grant->pin, place)) ||
           write_indirectly(*grant, access, range, bytes);
}

bool KeyedMemory::write_indirectly(const Grant& grant, Access access, const Range& range,
                                   const std::uint8_t* bytes) {
    const std::uintptr_t target = grant.place_of(range.address);
    const transport::Bytes from{bytes, range.length};
    switch (grant.backing) {
    case Grant::Backing::pinned:
        return accept(grant.pin->write(target, from), grant, access, range);
    case Grant::Backing::on_demand:
        return place_by(os::copy_to_unchecked, target, from) || refuse_unmapped(range);
    case Grant::Backing::nothing: break;
    }
    return true;
}

std::optional<std::uint64_t> KeyedMemory::atomic(transport::Opcode opcode, const Range& range,
                                                 const transport::AtomicOperands& operands) {
    WindowLock lock;
    const Grant* grant = locate(Access::remote_atomic, range, lock);
    if (grant == nullptr) return std::nullopt;
    // The processor's own atomics, since other processes may have registered the same page.
    const auto operation = [&](std::uint64_t& plain_word) {
        const std::atomic_ref word(plain_word);
        if (opcode == transport::Opcode::fetch_add) return word.fetch_add(operands.swap_or_add);
        std::uint64_t found = operands.compare;
        word.compare_exchange_strong(found, operands.swap_or_add);
        return found;
    };
    const std::uintptr_t target = grant->place_of(range.address);
    if (grant->pin == nullptr) {
        const std::optional<std::uint64_t> result = apply_on_demand(target, operation);
        if (!result) refuse_unmapped(range);
        return result;
    }
    std::uint64_t original = 0;
    const auto apply = [&] { original = operation(*reinterpret_cast<std::uint64_t*>(target)); };
    if (direct_.attempt(*grant->pin, apply)) return original;
    const Pin::Outcome outcome = grant->pin->apply(target, operation, original);
    if (!accept(outcome, *grant, Access::remote_atomic, range)) return std::nullopt;
    return original;
}

bool KeyedMemory::accept(Pin::Outcome outcome, const Grant& grant, Access access,
                         const Range& range) {
    if (outcome == Pin::Outcome::done) return true;
    if (outcome == Pin::Outcome::failed) {
        refuse("the program has changed the mapping of the ", range.length, " bytes at ",
               Hex{range.address}, " in the region with key ", Hex{range.key},
               ", and their pages could not be kept");
        return false;
    }
    const auto& report = grant.pin->report_stale_use;
    if (!grant.pin->note_stale_use() && !report) return true;
    const std::string what = os::text(
        user_of(access), " uses the ", range.length, " bytes at ", Hex{range.address},
        " in the region with key ", Hex{range.key},
        ", which were freed, discarded or unmapped while registered; the adapter keeps the old "
        "pages, and does not see what is at that address now; deregister memory before giving it "
        "up");
    if (!report) {
        os::warn(os::text(grant.protection->context().name(), ": ", what));
        return true;
    }
    if (requirement_for(access).is_remote) report(what);
    refuse(what);
    return false;
}

const Grant* KeyedMemory::locate(Access access, const Range& range, WindowLock& lock) {
    const Requirement required = requirement_for(access);
    const KeyTable::Entry* entry = keys_->find(range.key);
    if (entry == nullptr) return refuse("no region has the key ", Hex{range.key});
    if ((entry->kind != KeyTable::Kind::local) != required.is_remote) {
        return refuse(Hex{range.key},
                      required.is_remote ? " is an lkey, not an rkey" : " is an rkey, not an lkey");
    }
    if (entry->kind == KeyTable::Kind::window) [[unlikely]] {
        const MemoryWindow* window = lock_window(range.key, lock);
        if (window == nullptr || !accept_unless(window->check_use(range.key, identity_), range.key))
            return nullptr;
    }
    const Grant& grant = *entry->grant;
    if (grant.protection != (access == Access::receive ? receive_protection_ : protection_)) {
        return refuse("the key ", Hex{range.key}, " belongs to another PD");
    }
    if (!grant.allows(required.flag)) {
        return refuse("the region with key ", Hex{range.key}, " lacks ",
                      requirement_for(access).flag_name);
    }
    if (!grant.covers(range.address, range.length)) return refuse_outside(grant, range);
    return &grant;
}

// Windows

bool KeyedMemory::bind(const transport::WindowBinding& binding) {
    WindowLock lock;
    MemoryWindow* window = lock_window(binding.window_key, lock);
    const KeyTable::Entry* entry = keys_->find(binding.region_key);
    const bool is_region = entry != nullptr && entry->kind == KeyTable::Kind::local;
    MemoryRegion* region = is_region ? static_cast<MemoryRegion*>(entry->grant) : nullptr;
    return window != nullptr &&
           accept_unless(window->bind(binding, region, identity_), binding.window_key);
}

bool KeyedMemory::invalidate(std::uint32_t key) {
    WindowLock lock;
    MemoryWindow* window = lock_window(key, lock);
    return window != nullptr && accept_unless(window->invalidate(key, identity_), key);
}

MemoryWindow* KeyedMemory::lock_window(std::uint32_t key, WindowLock& lock) {
    const KeyTable::Entry* entry = keys_->find(key);
    if (entry == nullptr || entry->kind != KeyTable::Kind::window)
        return refuse("no window has the key ", Hex{key});
    auto* window = static_cast<MemoryWindow*>(entry->grant);
    lock = WindowLock(window->lock());
    if (window->protection != protection_)
        return refuse("the window ", Hex{key}, " belongs to another PD");
    return window;
}

bool KeyedMemory::accept_unless(std::string_view why, std::uint32_t window_key) {
    if (!why.empty()) refuse("the window ", Hex{window_key}, ": ", why);
    return why.empty();
}

}  // namespace softhca::device
