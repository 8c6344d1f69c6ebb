#include "verbs-provider/strict/quarantine.hpp"

#include <algorithm>
#include <array>

#include "os/address_space.hpp"

namespace softhca::provider::strict {
namespace {

/// An allocator writes into a freed block, which crashes many a program that still uses it. Poison
/// does the same for a block in quarantine: eight of these bytes are no valid pointer.
///
/// The block may hold a request that the peer has answered and that is yet to be sent again. That
/// does no harm, since a responder only acknowledges a duplicate send or write.
void poison(os::AddressRange block) {
    static constexpr auto bytes = [] {
        std::array<std::uint8_t, 4096> all{};
        all.fill(0xdb);
        return all;
    }();
    // The program may have left some of the pages protected.
    for (std::uintptr_t at = block.start; at < block.end; at += bytes.size())
        os::try_copy_to(at, std::span(bytes).first(std::min(bytes.size(), block.end - at)));
}

}  // namespace

Quarantine::Blocks Quarantine::add(FreedBlock block) {
    // If there is no memory for either entry, the quarantine stays as it was.
    Blocks arriving{std::move(block)};
    index_.insert(arriving.front());
    bytes_ += arriving.front().range.size();
    blocks_.splice(blocks_.end(), arriving);
    poison(blocks_.back().range);

    Blocks leaving;
    while (blocks_.size() > most_blocks || bytes_ > most_bytes) move_out(blocks_.begin(), leaving);
    return leaving;
}

Quarantine::Blocks Quarantine::remove(os::AddressRange range,
                                      os::FunctionRef<bool(os::AddressRange)> stays) {
    Blocks leaving;
    if (find(range) == nullptr) return leaving;
    for (auto next = blocks_.begin(); next != blocks_.end();) {
        const auto block = next++;
        if (block->range.overlaps(range) && !stays(block->range)) move_out(block, leaving);
    }
    return leaving;
}

void Quarantine::move_out(Blocks::iterator block, Blocks& to) {
    index_.erase(*block);
    bytes_ -= block->range.size();
    to.splice(to.end(), blocks_, block);
}

}  // namespace softhca::provider::strict
