// ThreadSanitizer sees the provider's calls to memcpy and close, but not the atomics that order
// them, so it would report races that are not there. Some of those calls pass through the shim.
// Accesses to the program's buffers are hidden altogether: see os/race_detector.hpp.
// `called_from_lib` will not do: it misses tail calls, and then sees unlocks without their locks.
#ifndef SOFTHCA_SANITIZED
extern "C" const char* __tsan_default_suppressions() {  // NOLINT(bugprone-reserved-identifier)
    return SOFTHCA_TSAN_SUPPRESSIONS;
}
#endif
