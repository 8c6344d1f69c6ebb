// The interposed calls that read or rewind a stream, since stdio fills its buffer with an internal
// call that bypasses the shim. C++ streams need nothing here, because they call `read`.

#include <cstdarg>
#include <cstdio>
#include <cwchar>

#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/snapshots.hpp"

namespace softhca::shim {
namespace {

bool is_on_snapshot(FILE* stream) {
    if (!any_snapshot_seen() || !stream) return false;
    const KeepErrno keep_errno;  // a stream in memory has no descriptor
    return is_snapshot(fileno_unlocked(stream));
}

/// Renews the stream's snapshot. An error leaves the snapshot empty, so the read that follows
/// fails.
void prepare_stream(FILE* stream) {
    if (!is_on_snapshot(stream)) return;
    if (const int error = prepare_to_read(fileno_unlocked(stream))) {
        stream->_flags |= _IO_ERR_SEEN;
        errno = error;
    }
}

/// Without this, stdio would seek within its buffer, and give the old value again.
void discard_buffer(FILE* stream) {
    if (is_on_snapshot(stream)) std::fflush(stream);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists that bring their own

// libc's headers make many of these names inline functions, or redirect them to others. So each is
// defined under a private name, and gets the real one from an asm label.
#define SOFTHCA_LABELLED(Result, name, parameters) \
    Result labelled_##name parameters asm(#name);  \
    Result labelled_##name parameters

/// Defines a function that reads from `stream`.
#define SOFTHCA_READER(Result, name, parameters, arguments, stream) \
    SOFTHCA_LABELLED(Result, name, parameters) {                    \
        prepare_stream(stream);                                     \
        return next<#name>(&labelled_##name) arguments;             \
    }

/// Defines such a function and its _unlocked variant.
#define SOFTHCA_READERS(Result, name, parameters, arguments, stream) \
    SOFTHCA_READER(Result, name, parameters, arguments, stream)      \
    SOFTHCA_READER(Result, name##_unlocked, parameters, arguments, stream)

/// The same for programs built with _FORTIFY_SOURCE.
#define SOFTHCA_CHECKED_READERS(Result, name, parameters, arguments)    \
    SOFTHCA_READER(Result, __##name##_chk, parameters, arguments, from) \
    SOFTHCA_READER(Result, __##name##_unlocked_chk, parameters, arguments, from)

/// Defines fscanf and its relatives, whose names have a prefix for each edition of C.
#define SOFTHCA_SCANNERS(prefix, scan, Char)                                                       \
    SOFTHCA_READER(int, prefix##vf##scan, (FILE * from, const Char* format, va_list results),      \
                   (from, format, results), from)                                                  \
    SOFTHCA_READER(int, prefix##v##scan, (const Char* format, va_list results), (format, results), \
                   stdin)                                                                          \
    SOFTHCA_LABELLED(int, prefix##f##scan, (FILE * from, const Char* format, ...)) {               \
        va_list results;                                                                           \
        va_start(results, format);                                                                 \
        const int count = labelled_##prefix##vf##scan(from, format, results);                      \
        va_end(results);                                                                           \
        return count;                                                                              \
    }                                                                                              \
    SOFTHCA_LABELLED(int, prefix##scan, (const Char* format, ...)) {                               \
        va_list results;                                                                           \
        va_start(results, format);                                                                 \
        const int count = labelled_##prefix##v##scan(format, results);                             \
        va_end(results);                                                                           \
        return count;                                                                              \
    }

// NOLINTEND(bugprone-macro-parentheses)

// NOLINTBEGIN(bugprone-reserved-identifier): glibc chose the names
extern "C" {

// clang-format off
SOFTHCA_READERS(int, fgetc, (FILE* from), (from), from)
SOFTHCA_READERS(int, getc, (FILE* from), (from), from)
SOFTHCA_READERS(int, getchar, (), (), stdin)
SOFTHCA_READER(int, _IO_getc, (FILE* from), (from), from)
SOFTHCA_READER(int, __uflow, (FILE* from), (from), from)
SOFTHCA_READERS(wint_t, fgetwc, (FILE* from), (from), from)
SOFTHCA_READERS(wint_t, getwc, (FILE* from), (from), from)

SOFTHCA_READERS(char*, fgets, (char* line, int size, FILE* from), (line, size, from), from)
SOFTHCA_READERS(wchar_t*, fgetws, (wchar_t* line, int size, FILE* from), (line, size, from), from)
SOFTHCA_READERS(size_t, fread, (void* data, size_t size, size_t count, FILE* from),
                (data, size, count, from), from)
SOFTHCA_CHECKED_READERS(char*, fgets, (char* line, size_t room, int size, FILE* from),
                        (line, room, size, from))
SOFTHCA_CHECKED_READERS(wchar_t*, fgetws, (wchar_t* line, size_t room, int size, FILE* from),
                        (line, room, size, from))
SOFTHCA_CHECKED_READERS(size_t, fread,
                        (void* data, size_t room, size_t size, size_t count, FILE* from),
                        (data, room, size, count, from))

SOFTHCA_READER(ssize_t, getline, (char** line, size_t* room, FILE* from), (line, room, from), from)
SOFTHCA_READER(ssize_t, getdelim, (char** line, size_t* room, int end, FILE* from),
               (line, room, end, from), from)
SOFTHCA_READER(ssize_t, __getdelim, (char** line, size_t* room, int end, FILE* from),
               (line, room, end, from), from)

SOFTHCA_SCANNERS(, scanf, char)
SOFTHCA_SCANNERS(, wscanf, wchar_t)
SOFTHCA_SCANNERS(__isoc99_, scanf, char)
SOFTHCA_SCANNERS(__isoc99_, wscanf, wchar_t)
#if __GLIBC_PREREQ(2, 38)
SOFTHCA_SCANNERS(__isoc23_, scanf, char)
SOFTHCA_SCANNERS(__isoc23_, wscanf, wchar_t)
#endif
// clang-format on

SOFTHCA_FORWARD_AFTER(rewind, (FILE * stream), (stream), discard_buffer(stream))
SOFTHCA_FORWARD_AFTER(fseek, (FILE * stream, long offset, int origin), (stream, offset, origin),
                      discard_buffer(stream))
SOFTHCA_FORWARD_AFTER(fseeko, (FILE * stream, off_t offset, int origin), (stream, offset, origin),
                      discard_buffer(stream))
SOFTHCA_FORWARD_AFTER(fsetpos, (FILE * stream, const fpos_t* position), (stream, position),
                      discard_buffer(stream))

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace softhca::shim
