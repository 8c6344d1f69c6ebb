// Support for programs that are built with ThreadSanitizer. It sees the provider's libc calls but
// not its atomics, so we tell it how verbs order the program's threads, and hide our copies.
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
inline constexpr bool needs_hints =
    false;  // in our own sanitized build, hints would hide our races
#else
inline constexpr bool needs_hints = true;
#endif

/// ThreadSanitizer lets a forked child start threads only if its parent had none.
inline bool is_present() {
    return __tsan_release != nullptr;
}

/// The address on which hints synchronise. All queues share it, since a message also orders its
/// sender and its receiver.
inline char adapter;

/// The program has posted work, or has made a call that may lead to an event.
inline void note_request() {
    if (needs_hints && __tsan_release != nullptr) __tsan_release(&adapter);
}

/// The program gets a completion or an event, which comes after every request so far.
inline void note_outcome() {
    if (needs_hints && __tsan_acquire != nullptr) __tsan_acquire(&adapter);
}

/// Runs `copy`, which touches the program's memory, unseen by the sanitizer. A suppression would
/// not do: it matches by stack, and the sanitizer forgets the stacks of old accesses.
template <typename Copy>
void hide(Copy copy) {
    if (needs_hints && AnnotateIgnoreWritesBegin != nullptr) [[unlikely]]
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    copy();
    if (needs_hints && AnnotateIgnoreWritesEnd != nullptr) [[unlikely]]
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
