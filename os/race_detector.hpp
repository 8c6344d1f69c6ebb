// For a program built with ThreadSanitizer, which sees an ordinary provider's libc calls but not
// its atomics. It is told how verbs order the program's threads, and is not shown our transfers.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] void __tsan_release(void* address);
extern "C" [[gnu::weak]] void __tsan_acquire(void* address);
// NOLINTEND(bugprone-reserved-identifier)
// For ThreadSanitizer these cover reads too.
extern "C" [[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" [[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);

namespace softhca::os::race_detector {

#ifdef SOFTHCA_SANITIZED
inline constexpr bool needs_hints = false;  // they would hide our own races
#else
inline constexpr bool needs_hints = true;
#endif

/// ThreadSanitizer lets a forked child start threads only if its parent had none.
inline bool is_present() {
    return __tsan_release != nullptr;
}

/// One for all queues, since a message also orders its sender and its receiver.
inline char adapter;

/// The program has posted work, or has made a call that may lead to an event.
inline void note_request() {
    if (needs_hints && __tsan_release != nullptr) __tsan_release(&adapter);
}

/// The program gets a completion or an event, which comes after every request so far.
inline void note_outcome() {
    if (needs_hints && __tsan_acquire != nullptr) __tsan_acquire(&adapter);
}

/// Runs `copy`, which touches the program's memory, so that the sanitizer does not see it.
/// Suppressions match by stack, and so fail once it has forgotten the stack of an old access.
template <typename Copy>
void hide(Copy copy) {
    const bool is_watched =
        needs_hints && AnnotateIgnoreWritesBegin != nullptr && AnnotateIgnoreWritesEnd != nullptr;
    if (is_watched) [[unlikely]]
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    copy();
    if (is_watched) [[unlikely]]
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

// A ring between two QPs of one process is mapped twice, which hides its ordering even from a
// sanitizer that sees all our code.
inline char rings;

inline void note_ring_write() {
    if (!needs_hints && __tsan_release != nullptr) __tsan_release(&rings);
}

inline void note_ring_read() {
    if (!needs_hints && __tsan_acquire != nullptr) __tsan_acquire(&rings);
}

}  // namespace softhca::os::race_detector
