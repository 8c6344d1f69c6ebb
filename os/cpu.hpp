#pragma once

#include <cstdint>

namespace softhca::os {

/// A number that differs between living threads. A thread-local variable would do too, but in a
/// loaded library each access to one costs a call.
inline std::uintptr_t thread_identity() {
    return reinterpret_cast<std::uintptr_t>(__builtin_thread_pointer());
}

inline void relax_cpu() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
    // The builtin would need -mprfchw.
    asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
    __builtin_prefetch(address, 1);
#endif
}

/// Orders non-temporal stores, which a release store does not do.
inline void fence_streaming_stores() {
#if defined(__x86_64__)
    asm volatile("sfence" : : : "memory");
#endif
}

}  // namespace softhca::os
