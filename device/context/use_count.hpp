#pragma once

#include <atomic>
#include <string_view>
#include <utility>

#include "os/error.hpp"

namespace softhca::device {

/// An object that others depend on, and that may not be destroyed while they do.
class Usable {
public:
    /// Throws EBUSY.
    void require_unused(std::string_view users) const {
        if (users_ > 0) throw os::Error(EBUSY, "it is still used by ", users);
    }

private:
    template <typename T>
    friend class Use;

    std::atomic<unsigned> users_ = 0;
};

/// A reference that counts as a use. It may be null.
template <typename T>
class Use {
public:
    explicit Use(T* object = nullptr) : object_(object) {
        if (object_ != nullptr) ++object_->users_;
    }
    Use(Use&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
    Use& operator=(Use other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }
    ~Use() {
        if (object_ != nullptr) --object_->users_;
    }

    T* get() const { return object_; }
    T* operator->() const { return object_; }
    T& operator*() const { return *object_; }
    explicit operator bool() const { return object_ != nullptr; }

private:
    T* object_;
};

}  // namespace softhca::device
