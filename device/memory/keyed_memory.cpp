#include "device/memory/keyed_memory.hpp"

#include <array>
#include <atomic>
#include <cstring>

#include "os/address_space.hpp"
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

template <typename Word>
bool copy_with_last_word(std::uint8_t* to, const std::uint8_t* from, std::size_t size) {
    if (size < sizeof(Word) || reinterpret_cast<std::uintptr_t>(to + size) % sizeof(Word) != 0)
        return false;
    const std::size_t body = size - sizeof(Word);
    std::memcpy(to, from, body);
    Word last = 0;
    std::memcpy(&last, from + body, sizeof last);
    std::atomic_ref(*reinterpret_cast<Word*>(to + body)).store(last, std::memory_order_release);
    return true;
}

/// Programs poll the end of a write, so that arrives last, in one piece and only once.
void place(std::uint8_t* to, const std::uint8_t* from, std::size_t size) {
    if (copy_with_last_word<std::uint64_t>(to, from, size)) return;
    if (copy_with_last_word<std::uint32_t>(to, from, size)) return;
    if (copy_with_last_word<std::uint16_t>(to, from, size)) return;
    copy_with_last_word<std::uint8_t>(to, from, size);
}

/// The last byte goes by itself, for the same reason.
[[gnu::noinline]] bool place_on_demand(std::uintptr_t to, transport::Bytes from) {
    return os::copy_to_unchecked(to, from.first(from.size() - 1)) &&
           os::copy_to_unchecked(to + from.size() - 1, from.last(1));
}

[[gnu::noinline]] bool append_indirectly(const Grant& grant, const Range& range,
                                         transport::FrameWriter& out) {
    std::array<std::uint8_t, transport::max_mtu> buffer{};
    const auto bytes = std::span(buffer).first(range.length);
    if (grant.backing == Grant::Backing::on_demand &&
        !os::copy_from_unchecked(bytes, grant.place_of(range.address))) {
        return false;
    }
    out.append(bytes);
    return true;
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
    if (grant->backing != Grant::Backing::mapped)
        return append_indirectly(*grant, range, out) || refuse_unmapped(range);
    out.append(
        {reinterpret_cast<const std::uint8_t*>(grant->place_of(range.address)), range.length});
    return true;
}

bool KeyedMemory::write(Access access, const Range& range, const std::uint8_t* bytes) {
    WindowLock lock;
    const Grant* grant = locate(access, range, lock);
    if (grant == nullptr) return false;
    const std::uintptr_t target = grant->place_of(range.address);
    switch (grant->backing) {
    case Grant::Backing::mapped:
        place(reinterpret_cast<std::uint8_t*>(target), bytes, range.length);
        break;
    case Grant::Backing::on_demand:
        return place_on_demand(target, {bytes, range.length}) || refuse_unmapped(range);
    case Grant::Backing::nothing: break;
    }
    return true;
}

std::optional<std::uint64_t> KeyedMemory::atomic(transport::Opcode opcode, const Range& range,
                                                 const transport::AtomicOperands& operands) {
    WindowLock lock;
    const Grant* grant = locate(Access::remote_atomic, range, lock);
    if (grant == nullptr) return std::nullopt;
    const std::uintptr_t target = grant->place_of(range.address);
    if (grant->backing == Grant::Backing::on_demand &&
        !os::is_accessible(target, range.length, true)) {
        refuse_unmapped(range);
        return std::nullopt;
    }
    // The processor's own atomics, since other processes may have registered the same page.
    const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(target));
    if (opcode == transport::Opcode::fetch_add) return word.fetch_add(operands.swap_or_add);
    std::uint64_t original = operands.compare;
    word.compare_exchange_strong(original, operands.swap_or_add);
    return original;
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
