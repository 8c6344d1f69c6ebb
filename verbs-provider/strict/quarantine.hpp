#pragma once

#include <list>

#include "device/memory/pinning/memory_observer.hpp"
#include "verbs-provider/strict/finding.hpp"
#include "verbs-provider/strict/range_index.hpp"

namespace softhca::provider::strict {

struct FreedBlock {
    ByteRange range;
    Stack freeing;
    device::MemoryObserver::Release release = nullptr;
};

/// Keeps registered heap blocks from the allocator for a while after the program has freed them.
/// A registration cache rightly goes on using a block that malloc has handed out again. A block in
/// quarantine has not been handed out, so any use of it is wrong.
///
/// A block must leave with its last registration, since a second free() would not be seen after
/// that.
class Quarantine {
public:
    using Blocks = std::list<FreedBlock>;

    /// An allocator unmaps larger blocks, and keeping them would hide stale registrations.
    static constexpr std::size_t largest_block = 128 << 10;

    /// Poisons the block. Returns the blocks that the caller must now release: the oldest ones if
    /// the quarantine is full.
    Blocks add(FreedBlock block);
    /// Takes out the blocks that overlap `range`, unless `stays` returns true for their bytes.
    Blocks remove(os::AddressRange range, os::FunctionRef<bool(os::AddressRange)> stays);
    Blocks remove(os::AddressRange range) {
        return remove(range, [](os::AddressRange) { return false; });
    }
    const FreedBlock* find(os::AddressRange range) const { return index_.find(range); }

private:
    static constexpr std::size_t most_blocks = 4096;
    static constexpr std::size_t most_bytes = 16 << 20;

    void move_out(Blocks::iterator block, Blocks& to);

    Blocks blocks_;  ///< the oldest first
    RangeIndex<const FreedBlock> index_;
    std::size_t bytes_ = 0;
};

}  // namespace softhca::provider::strict
