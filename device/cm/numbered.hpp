#pragma once

#include <map>
#include <vector>

#include "device/cm/channel.hpp"

namespace softhca::device::cm {

/// Objects under handles that stay small, because freed ones are used again first.
template <typename Object>
class Numbered {
public:
    Object& add() {
        auto handle = static_cast<Handle>(objects_.size());
        if (!freed_.empty()) {
            handle = freed_.back();
            freed_.pop_back();
        }
        Object& object = objects_[handle];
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
