#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string_view>

#include "device/context/context.hpp"
#include "os/error.hpp"
#include "os/read_mostly_lock.hpp"

namespace softhca::provider {

/// Owns one kind of a context's objects, under the numbers in their `handle()`.
template <typename Object>
class HandleTable {
public:
    HandleTable(os::ReadMostlyLock& lock, std::size_t limit)
        : lock_(lock), limit_([limit] { return limit; }) {}
    /// With a limit that faults can lower.
    HandleTable(device::Context& context, device::Limit limit)
        : lock_(context.tables()), limit_([&context, limit] { return context.limit(limit); }) {}
    HandleTable(const HandleTable&) = delete;
    /// The youngest first, since it may depend on an older one.
    ~HandleTable() {
        while (!objects_.empty()) objects_.erase(std::prev(objects_.end()));
    }

    template <typename... Arguments>
    Object& create(Arguments&&... arguments) {
        // Made, and if need be destroyed, outside the lock, which objects take themselves.
        auto object = std::make_unique<Object>(std::forward<Arguments>(arguments)...);
        const std::lock_guard lock(lock_);
        if (objects_.size() >= limit_())
            throw os::Error(ENOMEM, "a context can have ", limit_(), " of them");
        while (objects_.contains(next_handle_)) ++next_handle_;
        object->handle() = next_handle_;
        auto& slot = objects_[next_handle_++];
        return *(slot = std::move(object));
    }

    /// Throws ENOENT unless the object's handle is the one that it was given.
    Object& require(Object& object) const {
        const std::shared_lock lock(lock_);
        const auto found = objects_.find(object.handle());
        if (found != objects_.end() && found->second.get() == &object) return object;
        throw os::Error(ENOENT, "the context has no such object with handle ", object.handle());
    }

    /// The same from the public structure, which may be null.
    auto* core_of(auto* face) const {
        return face != nullptr ? &require(Object::of(face)).core : nullptr;
    }

    /// Throws EBUSY if it has `users`.
    void destroy_unused(auto* face, std::string_view users) {
        core_of(face)->require_unused(users);
        destroy(Object::of(face));
    }

    void destroy(Object& object) {
        typename decltype(objects_)::node_type node;
        const std::lock_guard lock(lock_);
        node = objects_.extract(object.handle());
    }

private:
    os::ReadMostlyLock& lock_;
    std::function<std::uint64_t()> limit_;
    std::uint32_t next_handle_ = 0;
    std::map<std::uint32_t, std::unique_ptr<Object>> objects_;
};

}  // namespace softhca::provider
