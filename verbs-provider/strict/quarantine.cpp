#include "verbs-provider/strict/quarantine.hpp"

#include <algorithm>

namespace softhca::provider::strict {

Quarantine::Blocks Quarantine::add(FreedBlock block) {
    // If there is no memory for either entry, the quarantine stays as it was.
    Blocks arriving{std::move(block)};
    index_.insert(arriving.front());
    bytes_ += arriving.front().range.size();
    blocks_.splice(blocks_.end(), arriving);

    Blocks leaving;
    while (blocks_.size() > most_blocks || bytes_ > most_bytes) move_out(blocks_.begin(), leaving);
    return leaving;
}

Quarantine::Blocks Quarantine::remove(os::AddressRange range) {
    Blocks leaving;
    if (const FreedBlock* found = find(range)) {
        const auto is_found = [&](const FreedBlock& block) { return &block == found; };
        move_out(std::ranges::find_if(blocks_, is_found), leaving);
    }
    return leaving;
}

void Quarantine::move_out(Blocks::iterator block, Blocks& to) {
    index_.erase(*block);
    bytes_ -= block->range.size();
    to.splice(to.end(), blocks_, block);
}

}  // namespace softhca::provider::strict
