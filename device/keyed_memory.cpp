#include "device/keyed_memory.hpp"

#include <atomic>
#include <cstring>

#include "os/text.hpp"

namespace softhca::device {
namespace {

using transport::Access;
using transport::Range;

struct Requirement {
    KeyTable::Kind kind;
    unsigned flag;
    std::string_view flag_name;
};

constexpr Requirement requirement_for(Access access) {
    using enum KeyTable::Kind;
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

}  // namespace

bool KeyedMemory::read(Access access, const Range& range, transport::FrameWriter& out) {
    const std::uint8_t* bytes = locate(access, range);
    if (bytes != nullptr) out.append({bytes, range.length});
    return bytes != nullptr;
}

bool KeyedMemory::write(Access access, const Range& range, const std::uint8_t* bytes) {
    std::uint8_t* target = locate(access, range);
    if (target != nullptr) place(target, bytes, range.length);
    return target != nullptr;
}

std::optional<std::uint64_t> KeyedMemory::atomic(transport::Opcode opcode, const Range& range,
                                                 const transport::AtomicOperands& operands) {
    std::uint8_t* target = locate(Access::remote_atomic, range);
    if (target == nullptr) return std::nullopt;
    // The processor's own atomics, since other processes may have registered the same page.
    const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(target));
    if (opcode == transport::Opcode::fetch_add) return word.fetch_add(operands.swap_or_add);
    std::uint64_t original = operands.compare;
    word.compare_exchange_strong(original, operands.swap_or_add);
    return original;
}

std::uint8_t* KeyedMemory::locate(Access access, const Range& range) {
    const Requirement required = requirement_for(access);
    const KeyTable::Entry* entry = keys_.find(range.key);
    if (entry != nullptr && entry->kind == required.kind) {
        const Grant& grant = *entry->grant;
        if (grant.domain == &domain_ && (grant.access & required.flag) == required.flag &&
            grant.covers(range.address, range.length)) {
            return reinterpret_cast<std::uint8_t*>(grant.start + (range.address - grant.iova));
        }
    }
    explanation_ = explain(access, range);
    return nullptr;
}

std::string KeyedMemory::explain(Access access, const Range& range) const {
    using os::Hex;
    using os::text;
    const Requirement required = requirement_for(access);
    const Hex key{range.key};
    const KeyTable::Entry* entry = keys_.find(range.key);
    if (entry == nullptr) return text("no region has the key ", key);
    if (entry->kind != required.kind) {
        const bool is_local = entry->kind == KeyTable::Kind::local;
        return text(key, is_local ? " is an lkey, not an rkey" : " is an rkey, not an lkey");
    }
    const Grant& grant = *entry->grant;
    if (grant.domain != &domain_) return text("the key ", key, " belongs to another PD");
    if ((grant.access & required.flag) != required.flag) {
        return text("the region with key ", key, " lacks ", required.flag_name);
    }
    return text("the ", range.length, " bytes at ", Hex{range.address}, " are not within the ",
                grant.length, " bytes at ", Hex{grant.iova}, " that have the key ", key);
}

}  // namespace softhca::device
