#pragma once

#include <type_traits>

// A system call takes and returns integers and pointers alike as a long.
namespace softhca::os {

template <typename Value>
long to_word(Value value) {
    if constexpr (std::is_pointer_v<Value>) {
        return reinterpret_cast<long>(value);
    } else {
        return static_cast<long>(value);
    }
}

template <typename Value>
Value from_word(long word) {
    if constexpr (std::is_pointer_v<Value>) {
        return reinterpret_cast<Value>(word);
    } else {
        return static_cast<Value>(word);
    }
}

}  // namespace softhca::os
