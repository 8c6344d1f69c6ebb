#pragma once

#include <bit>
#include <map>

#include "device/cm/channel.hpp"

namespace softhca::device::cm {

/// Objects by their handles, which stay small because freed ones are reused first.
template <typename Object>
class HandleMap {
public:
    /// Sets the object's `handle`.
    Object& add(Object object) {
        freed_.reserve(std::bit_ceil(objects_.size() + 1));  // so that remove() cannot fail
        object.handle = freed_.empty() ? static_cast<Handle>(objects_.size()) : freed_.back();
        Object& added = objects_.emplace(object.handle, object).first->second;
        if (!freed_.empty()) freed_.pop_back();
        return added;
    }

    void remove(Handle handle) {
        if (objects_.erase(handle) != 0) freed_.push_back(handle);
    }

    /// Null if there is none.
    Object* find(Handle handle) {
        const auto found = objects_.find(handle);
        return found != objects_.end() ? &found->second : nullptr;
    }

    std::map<Handle, Object>& all() { return objects_; }

private:
    std::map<Handle, Object> objects_;
    std::vector<Handle> freed_;
};

}  // namespace softhca::device::cm
