#include "device/context/key_table.hpp"

#include <unistd.h>

#include <utility>

#include "os/error.hpp"

namespace softhca::device {

void KeyTable::reserve(std::size_t count) {
    if (2 * (size_ + count) <= entries_.size()) return;
    // Keys in different slots stay in different slots when one more of their bits counts.
    for (const Entry& entry : std::exchange(entries_, std::vector<Entry>(2 * entries_.size()))) {
        if (entry.grant != nullptr) entries_[slot_of(entry.key)] = entry;
    }
}

std::uint32_t KeyTable::insert(Kind kind, Grant& grant) {
    for (;;) {
        const std::uint32_t key = draw();
        // Programs use small keys and all ones to mean none.
        if (key >> 8 == 0 || key >> 8 == 0xffffff || entries_[slot_of(key)].grant != nullptr)
            continue;
        entries_[slot_of(key)] = {key, kind, &grant};
        ++size_;
        return key;
    }
}

void KeyTable::erase(std::uint32_t key) {
    entries_[slot_of(key)] = {};
    --size_;
}

std::uint32_t KeyTable::draw() {
    if (random_left_ == 0) {
        os::check(getentropy(random_.data(), sizeof random_), "cannot draw a key");
        random_left_ = random_.size();
    }
    return random_[--random_left_];
}

}  // namespace softhca::device
