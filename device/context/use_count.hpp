#pragma once

#include <atomic>
#include <string_view>
#include <utility>

#include "os/error.hpp"

namespace softhca::device {

/// An object that others depend on, and that may not be destroyed while they do.
class UseCounted {
public:
    /// Throws EBUSY, with `users` in the message, if the object is in use.
    void require_unused(std::string_view users) const { refuse_if(users_ != 0, users); }
    /// The same for an object that the data path may start to use at any moment. If it is unused,
    /// it becomes retired in the same atomic step. Only destruction may follow.
    void retire(std::string_view users) {
        unsigned none = 0;
        refuse_if(!users_.compare_exchange_strong(none, retired), users);
    }
    /// Whoever starts a use on the data path takes its Use first, and then checks this.
    bool is_retired() const { return users_ >= retired; }

private:
    template <typename T>
    friend class Use;

    static constexpr unsigned retired = 1U << 31;

    static void refuse_if(bool is_used, std::string_view users) {
        if (is_used) throw os::Error(EBUSY, "it is still used by ", users);
    }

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
