#pragma once

#include <cstddef>
#include <utility>

namespace softhca::os {

/// Owns a file descriptor. Its number may differ from the one given: see hidden_descriptors.hpp.
class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int number);
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor();

    int get() const { return number_; }
    explicit operator bool() const { return number_ >= 0; }
    /// Hands the descriptor to someone who will close it.
    int release();
    /// Empty at the process's limit.
    Descriptor duplicate() const;

private:
    int number_ = -1;
};

/// Whether the process could hold `count` more descriptors at once. It tries with copies of `any`.
bool has_room_for_descriptors(std::size_t count, const Descriptor& any);

}  // namespace softhca::os
