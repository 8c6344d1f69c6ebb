#pragma once

#include <bit>
#include <map>
#include <vector>

#include "device/cm/channel.hpp"

namespace softhca::device::cm {

/// Objects under handles that stay small, because freed ones are used again first.
template <typename Object>
class Numbered {
public:
    Object& add() {
        freed_.reserve(std::bit_ceil(objects_.size() + 1));  // so that remove() cannot fail
        const auto handle = freed_.empty() ? static_cast<Handle>(objects_.size()) : freed_.back();
        Object& object = objects_[handle];
        if (!freed_.empty()) freed_.pop_back();
        object.handle = handle;
        return object;
    }

    void remove(Handle handle) {
        if (objects_.erase(handle) != 0) freed_.push_back(handle);
    }

    /// Null if there is none.
    Object* find(Handle handle) {
        const auto found = objects_.find(handle);
        return found != objects_.end() ? &found->second : nullptr;
    }

    /// `visit` may remove the object that it is given.
    template <typename Visit>
    void for_each(Visit visit) {
        for (auto next = objects_.begin(); next != objects_.end();) visit((next++)->second);
    }

private:
    std::map<Handle, Object> objects_;
    std::vector<Handle> freed_;
};

}  // namespace softhca::device::cm
