// The interposed calls that start a program. They only explain why it will get no device.

#include <alloca.h>
#include <gnu/libc-version.h>
#include <spawn.h>
#include <unistd.h>

#include <cstdarg>
#include <cstring>

#include "fabric/config/program_check.hpp"
#include "verbs-provider/shim/support/errors.hpp"
#include "verbs-provider/shim/support/next.hpp"

namespace softhca::shim {
namespace {

template <auto check>
void check_program(const char* program) {
    const KeepErrno keep_errno;
    // libc declares it non-null, so a plain test would be dropped.
    const char* const volatile unchecked = program;
    if (unchecked) check(program);
}

/// Gathers the words of execl and its relatives, and returns `run(words)`. `rest` is then past
/// them.
template <typename Run>
int with_words(const char* first, std::va_list& rest, Run run) {
    std::va_list counted;
    va_copy(counted, rest);
    std::size_t count = 1;
    for (const char* word = first; word; word = va_arg(counted, const char*)) ++count;
    va_end(counted);
    auto** words = static_cast<char**>(alloca(count * sizeof(char*)));
    words[0] = const_cast<char*>(first);
    for (std::size_t i = 1; i < count; ++i) words[i] = va_arg(rest, char*);
    return run(words);
}

/// On x86-64 before glibc 2.36, dlsym finds an old version, which hands unknown files to the shell.
template <Symbol symbol>
auto* next_spawn() {
    auto* found = next<symbol>(&::posix_spawn);
#if defined(__x86_64__)
    const auto version = [](const char* name) {
        return reinterpret_cast<decltype(found)>(dlvsym(RTLD_NEXT, symbol.name.data(), name));
    };
    if (strverscmp(gnu_get_libc_version(), "2.36") < 0 && found == version("GLIBC_2.2.5"))
        return version("GLIBC_2.15");
#endif
    return found;
}

}  // namespace

extern "C" {

int execve(const char* path, char* const* words, char* const* environment) noexcept {
    check_program<device::check_program_at>(path);
    return SOFTHCA_NEXT(execve)(path, words, environment);
}

int execv(const char* path, char* const* words) noexcept {
    check_program<device::check_program_at>(path);
    return SOFTHCA_NEXT(execv)(path, words);
}

int execvpe(const char* name, char* const* words, char* const* environment) noexcept {
    check_program<device::check_program_named>(name);
    return SOFTHCA_NEXT(execvpe)(name, words, environment);
}

int execvp(const char* name, char* const* words) noexcept {
    check_program<device::check_program_named>(name);
    return SOFTHCA_NEXT(execvp)(name, words);
}

int execl(const char* path, const char* first, ...) noexcept {
    std::va_list rest;
    va_start(rest, first);
    const int result = with_words(first, rest, [&](char** words) { return execv(path, words); });
    va_end(rest);
    return result;
}

int execlp(const char* name, const char* first, ...) noexcept {
    std::va_list rest;
    va_start(rest, first);
    const int result = with_words(first, rest, [&](char** words) { return execvp(name, words); });
    va_end(rest);
    return result;
}

int execle(const char* path, const char* first, ...) noexcept {
    std::va_list rest;
    va_start(rest, first);
    const int result = with_words(
        first, rest, [&](char** words) { return execve(path, words, va_arg(rest, char**)); });
    va_end(rest);
    return result;
}

int posix_spawn(pid_t* child, const char* path, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, char* const* words, char* const* environment) {
    check_program<device::check_program_at>(path);
    return next_spawn<"posix_spawn">()(child, path, actions, attributes, words, environment);
}

int posix_spawnp(pid_t* child, const char* name, const posix_spawn_file_actions_t* actions,
                 const posix_spawnattr_t* attributes, char* const* words,
                 char* const* environment) {
    check_program<device::check_program_named>(name);
    return next_spawn<"posix_spawnp">()(child, name, actions, attributes, words, environment);
}

}  // extern "C"
}  // namespace softhca::shim
