// The interposed calls that read or rewind a stream, since stdio fills its buffer by a call of its
// own. C++ streams call `read`.

#include <cstdarg>
#include <cstdio>
#include <cwchar>

#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/sysfs/snapshots.hpp"

namespace softhca::shim {
namespace {

bool is_on_snapshot(FILE* stream) {
    if (!has_had_snapshots() || !stream) return false;
    const KeepErrno keep_errno;  // a stream in memory has no descriptor
    return is_snapshot(fileno_unlocked(stream));
}

/// The snapshot is empty after an error, so the read that follows fails.
void prepare_stream(FILE* stream) {
    if (!is_on_snapshot(stream)) return;
    if (const int error = prepare_to_read(fileno_unlocked(stream))) {
        stream->_flags |= _IO_ERR_SEEN;
        errno = error;
    }
}

/// Otherwise stdio would seek within its buffer, and give the old value again.
void empty_buffer(FILE* stream) {
    if (is_on_snapshot(stream)) std::fflush(stream);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are lists that bring their own

// libc's headers make many of these names inline, or stand for others. So each is defined under a
// name of ours, and labelled with the real one.
#define SOFTHCA_LABELLED(Result, name, parameters) \
    Result labelled_##name parameters asm(#name);  \
    Result labelled_##name parameters

/// Defines a function that reads from `stream`.
#define SOFTHCA_READER(Result, name, parameters, arguments, stream) \
    SOFTHCA_LABELLED(Result, name, parameters) {                    \
        prepare_stream(stream);                                     \
        return next<#name>(&labelled_##name) arguments;             \
    }

/// Defines one that takes the lock of `stream`, and its twin that does not.
#define SOFTHCA_READERS(Result, name, parameters, arguments, stream) \
    SOFTHCA_READER(Result, name, parameters, arguments, stream)      \
    SOFTHCA_READER(Result, name##_unlocked, parameters, arguments, stream)

/// The same for programs built with _FORTIFY_SOURCE.
#define SOFTHCA_CHECKED_READERS(Result, name, parameters, arguments)    \
    SOFTHCA_READER(Result, __##name##_chk, parameters, arguments, from) \
    SOFTHCA_READER(Result, __##name##_unlocked_chk, parameters, arguments, from)

/// Defines fscanf and its like, whose names have a prefix for each edition of C.
#define SOFTHCA_SCANNERS(edition, scan, Char)                                                  \
    SOFTHCA_READER(int, edition##vf##scan, (FILE * from, const Char* format, va_list results), \
                   (from, format, results), from)                                              \
    SOFTHCA_READER(int, edition##v##scan, (const Char* format, va_list results),               \
                   (format, results), stdin)                                                   \
    SOFTHCA_LABELLED(int, edition##f##scan, (FILE * from, const Char* format, ...)) {          \
        va_list results;                                                                       \
        va_start(results, format);                                                             \
        const int count = labelled_##edition##vf##scan(from, format, results);                 \
        va_end(results);                                                                       \
        return count;                                                                          \
    }                                                                                          \
    SOFTHCA_LABELLED(int, edition##scan, (const Char* format, ...)) {                          \
        va_list results;                                                                       \
        va_start(results, format);                                                             \
        const int count = labelled_##edition##v##scan(format, results);                        \
        va_end(results);                                                                       \
        return count;                                                                          \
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

void rewind(FILE* stream) {
    empty_buffer(stream);
    SOFTHCA_NEXT(rewind)(stream);
}

int fseek(FILE* stream, long offset, int origin) {
    empty_buffer(stream);
    return SOFTHCA_NEXT(fseek)(stream, offset, origin);
}

int fseeko(FILE* stream, off_t offset, int origin) {
    empty_buffer(stream);
    return SOFTHCA_NEXT(fseeko)(stream, offset, origin);
}

int fsetpos(FILE* stream, const fpos_t* position) {
    empty_buffer(stream);
    return SOFTHCA_NEXT(fsetpos)(stream, position);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace softhca::shim
