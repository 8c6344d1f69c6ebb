#pragma once

#include <array>
#include <atomic>
#include <cstddef>

namespace softhca::shim {

/// The shim's own state for a few of libc's open handles. It takes no lock, and never allocates.
template <typename Handle, typename State, std::size_t capacity>
class HandleStates {
public:
    /// Does nothing if there is no room.
    void add(Handle* handle, const State& state) {
        for (std::size_t i = 0; i < capacity; ++i) {
            Handle* vacant = nullptr;
            if (!handles_[i].compare_exchange_strong(vacant, handle)) continue;
            states_[i] = state;
            return;
        }
    }

    State* find(const Handle* handle) {
        for (std::size_t i = 0; handle && i < capacity; ++i) {
            if (handles_[i].load(std::memory_order_relaxed) == handle) return &states_[i];
        }
        return nullptr;
    }

    void remove(const Handle* handle) {
        if (const State* state = find(handle)) handles_[state - states_.data()] = nullptr;
    }

private:
    std::array<std::atomic<Handle*>, capacity> handles_{};
    std::array<State, capacity> states_{};
};

}  // namespace softhca::shim
