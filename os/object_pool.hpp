#pragma once

#include <array>
#include <memory>
#include <span>
#include <utility>

#include "os/pages.hpp"

namespace softhca::os {

/// Allocates objects without malloc, for code that may run inside it. It never frees its pages. Its
/// owner's lock guards it.
template <typename T>
class ObjectPool {
public:
    /// Null if there is no memory.
    template <typename... Arguments>
    T* create(Arguments&&... arguments) {
        if (free_ == nullptr) grow();
        if (free_ == nullptr) return nullptr;
        void* slot = std::exchange(free_, free_->next);
        return new (slot) T(std::forward<Arguments>(arguments)...);
    }

    void destroy(T& object) {
        std::destroy_at(&object);
        free_ = new (&object) Slot{free_};
    }

private:
    union Slot {
        Slot* next;
        alignas(T) std::array<std::byte, sizeof(T)> object;
    };

    void grow() {
        const AddressRange pages = map_pages(64 * 1024);
        for (Slot& slot :
             std::span(reinterpret_cast<Slot*>(pages.data()), pages.size() / sizeof(Slot)))
            free_ = new (&slot) Slot{free_};
    }

    Slot* free_ = nullptr;
};

}  // namespace softhca::os
