#include "transport/memory.hpp"

#include <algorithm>
#include <utility>

namespace softhca::transport {
namespace {

/// Visits the parts of `list` that make up `size` bytes from `offset` on, while that succeeds.
template <typename Visit>
[[gnu::noinline]] bool for_each_part(std::span<const Sge> list, std::uint32_t offset,
                                     std::uint32_t size, Visit visit) {
    for (const Sge& range : list) {
        if (size == 0) break;
        if (offset >= range.length) {
            offset -= range.length;
            continue;
        }
        const Sge part = range.part(offset, std::min(size, range.length - offset));
        if (!visit(part)) return false;
        size -= part.length;
        offset = 0;
    }
    return true;
}

}  // namespace

bool permits(Memory& memory, Access access, std::span<const Sge> list) {
    return std::ranges::all_of(
        list, [&](const Sge& range) { return range.length == 0 || memory.permits(access, range); });
}

bool gather(Memory& memory, std::span<const Sge> list, std::uint32_t offset, std::uint32_t size,
            FrameWriter& out) {
    const auto read = [&memory, &out](const Sge& part) {
        return memory.read(Access::local_read, part, out);
    };
    if (list.size() == 1 && size != 0) [[likely]]
        return read(list.front().part(offset, size));
    return for_each_part(list, offset, size, read);
}

bool scatter(Memory& memory, Access access, std::span<const Sge> list, std::uint32_t offset,
             Bytes bytes) {
    const std::uint8_t* next = bytes.data();
    const auto size = static_cast<std::uint32_t>(bytes.size());
    return for_each_part(list, offset, size, [&](const Sge& part) {
        return memory.write(access, part, {std::exchange(next, next + part.length), part.length});
    });
}

bool place(Memory& memory, Access access, std::span<const Sge> list, std::uint32_t offset,
           Bytes bytes) {
    if (list.size() == 1 && !bytes.empty()) [[likely]] {
        const Sge& range = list.front();
        if (offset == 0) return memory.write(access, range, bytes);
        return memory.write(access, range.part(offset, static_cast<std::uint32_t>(bytes.size())),
                            bytes);
    }
    return (offset != 0 || permits(memory, access, list)) &&
           scatter(memory, access, list, offset, bytes);
}

}  // namespace softhca::transport
