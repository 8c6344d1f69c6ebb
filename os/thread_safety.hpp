#pragma once

// Declarations of which lock protects what. Clang checks them under -Wthread-safety, and other
// compilers ignore them.
#ifdef __clang__
#define SOFTHCA_THREAD_SAFETY(attribute) __attribute__((attribute))
#else
#define SOFTHCA_THREAD_SAFETY(attribute)
#endif

#define CAPABILITY(kind) SOFTHCA_THREAD_SAFETY(capability(kind))
#define SCOPED_CAPABILITY SOFTHCA_THREAD_SAFETY(scoped_lockable)
#define GUARDED_BY(lock) SOFTHCA_THREAD_SAFETY(guarded_by(lock))
#define PT_GUARDED_BY(lock) SOFTHCA_THREAD_SAFETY(pt_guarded_by(lock))
#define REQUIRES(...) SOFTHCA_THREAD_SAFETY(requires_capability(__VA_ARGS__))
#define REQUIRES_SHARED(...) SOFTHCA_THREAD_SAFETY(requires_shared_capability(__VA_ARGS__))
#define EXCLUDES(...) SOFTHCA_THREAD_SAFETY(locks_excluded(__VA_ARGS__))
#define ACQUIRE(...) SOFTHCA_THREAD_SAFETY(acquire_capability(__VA_ARGS__))
#define ACQUIRE_SHARED(...) SOFTHCA_THREAD_SAFETY(acquire_shared_capability(__VA_ARGS__))
#define TRY_ACQUIRE(...) SOFTHCA_THREAD_SAFETY(try_acquire_capability(__VA_ARGS__))
#define RELEASE(...) SOFTHCA_THREAD_SAFETY(release_capability(__VA_ARGS__))
#define RELEASE_SHARED(...) SOFTHCA_THREAD_SAFETY(release_shared_capability(__VA_ARGS__))
#define ASSERT_CAPABILITY(...) SOFTHCA_THREAD_SAFETY(assert_capability(__VA_ARGS__))
#define RETURN_CAPABILITY(lock) SOFTHCA_THREAD_SAFETY(lock_returned(lock))
#define NO_THREAD_SAFETY_ANALYSIS SOFTHCA_THREAD_SAFETY(no_thread_safety_analysis)
