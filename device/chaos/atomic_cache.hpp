#pragma once

#include <cstdint>
#include <map>

#include "os/mutex.hpp"
#include "transport/wire/bytes.hpp"

namespace softhca::device {

/// For hca-atomics: the words that atomics have read from memory, and have yet to write back. All
/// QPs of the process work on these copies, so their atomics and writes lose nothing. What the
/// processor stores in the meantime is overwritten.
class AtomicCache {
public:
    /// Held around each atomic and each write under --chaos. It comes after the lock of a QP.
    os::Mutex mutex;

    /// Null unless the word at this address is cached.
    std::uint64_t* find(std::uintptr_t address) REQUIRES(mutex);
    /// Keeps the word until it has been released as often as it was held.
    void hold(std::uintptr_t address, std::uint64_t value) REQUIRES(mutex);
    /// Returns the value to write back.
    std::uint64_t release(std::uintptr_t address) REQUIRES(mutex);
    /// The adapter has written these bytes to memory.
    void write_through(std::uintptr_t address, transport::Bytes bytes) REQUIRES(mutex);
    /// For a forked child.
    void clear() REQUIRES(mutex) { words_.clear(); }

private:
    struct Word {
        std::uint64_t value = 0;
        unsigned holders = 0;
    };

    std::map<std::uintptr_t, Word> words_ GUARDED_BY(mutex);
};

/// The process's cache. It is never destroyed, since exit handlers use verbs.
inline AtomicCache& atomic_cache() {
    static auto& cache = *new AtomicCache;
    return cache;
}

}  // namespace softhca::device
