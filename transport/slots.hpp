#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <type_traits>

namespace softhca::transport {

/// The storage of a queue: at least `depth` slots, each a T and `tail_size` bytes after it, indexed
/// by a free-running counter. Nothing touches a slot before it is used, so depth costs no memory.
template <typename T>
class Slots {
    static_assert(std::is_trivially_copyable_v<T>);

public:
    Slots(std::uint32_t depth, std::size_t tail_size, std::pmr::memory_resource* memory)
        : mask_(std::bit_ceil(depth) - 1),
          stride_((sizeof(T) + tail_size + alignof(T) - 1) / alignof(T) * alignof(T)),
          storage_(nullptr, Free{memory, (mask_ + std::size_t{1}) * stride_}) {
        storage_.reset(static_cast<std::uint8_t*>(memory->allocate(storage_.get_deleter().size)));
    }

    /// Maps `index` to the first slot. An empty queue calls this, so that a deep queue which is
    /// mostly empty touches only a few pages.
    void restart_at(std::uint32_t index) { first_ = index; }
    std::uint32_t first() const { return first_; }

    T& operator[](std::uint32_t index) const { return *reinterpret_cast<T*>(slot(index)); }

    template <typename Element>
    static Element* tail_of(T& slot) {
        return reinterpret_cast<Element*>(&slot + 1);
    }

private:
    struct Free {
        std::pmr::memory_resource* memory;
        std::size_t size;

        void operator()(void* storage) const { memory->deallocate(storage, size); }
    };

    std::uint8_t* slot(std::uint32_t index) const {
        return storage_.get() + ((index - first_) & mask_) * stride_;
    }

    std::uint32_t mask_;
    std::uint32_t first_ = 0;
    std::size_t stride_;
    std::unique_ptr<std::uint8_t, Free> storage_;
};

}  // namespace softhca::transport
