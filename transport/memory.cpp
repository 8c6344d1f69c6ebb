#include "transport/memory.hpp"

#include <algorithm>
#include <utility>

namespace softhca::transport {
namespace {

/// Visits the parts of `list` that make up `size` bytes from `offset` on, while that succeeds.
template <typename Visit>
bool for_each_part(std::span<const Sge> list, std::uint32_t offset, std::uint32_t size,
                   Visit visit) {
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
    return for_each_part(list, offset, size, [&](const Sge& part) {
        return memory.read(Access::local_read, part, out);
    });
}

bool scatter(Memory& memory, Access access, std::span<const Sge> list, std::uint32_t offset,
             Bytes bytes) {
    const std::uint8_t* next = bytes.data();
    const auto size = static_cast<std::uint32_t>(bytes.size());
    return for_each_part(list, offset, size, [&](const Sge& part) {
        return memory.write(access, part, std::exchange(next, next + part.length));
    });
}

}  // namespace softhca::transport
