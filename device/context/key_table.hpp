#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace softhca::device {

struct Grant;

/// Memory keys. They are random, so a stale, mistyped or guessed key is all but sure to be refused.
/// A key is drawn until its bits name a free slot, which makes the look-up a single load.
class KeyTable {
public:
    enum class Kind : std::uint8_t { local, remote, window };

    struct Entry {
        std::uint32_t key = 0;
        Kind kind = Kind::local;
        Grant* grant = nullptr;
    };

    const Entry* find(std::uint32_t key) const {
        const Entry& entry = entries_[slot_of(key)];
        // A window's low bits change as it is bound, so it checks them itself.
        const bool matches =
            entry.key == key || (entry.kind == Kind::window && (entry.key ^ key) >> 8 == 0);
        return matches && entry.grant != nullptr ? &entry : nullptr;
    }

    /// Makes sure that this many inserts will not fail.
    void reserve(std::size_t count);
    std::uint32_t insert(Kind kind, Grant& grant);
    void erase(std::uint32_t key);

private:
    std::size_t slot_of(std::uint32_t key) const { return key >> 8 & (entries_.size() - 1); }
    std::uint32_t draw();

    std::vector<Entry> entries_ = std::vector<Entry>(64);
    std::size_t size_ = 0;
    std::array<std::uint32_t, 64> random_{};
    std::size_t random_left_ = 0;
};

}  // namespace softhca::device
