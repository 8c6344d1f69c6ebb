// The interposed calls that start a program. They only warn if that program cannot get the device.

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

void check_unless_null(auto* check_program, const char* program) {
    const KeepErrno keep_errno;
    // libc declares it non-null, so a plain test would be dropped.
    const char* const volatile unchecked = program;
    if (unchecked) check_program(program);
}

/// Gathers the arguments of execl and its relatives, and returns `run(argv)`. `rest` is left just
/// past the terminating null.
template <typename Run>
int with_argv(const char* first, std::va_list& rest, Run run) {
    std::va_list counted;
    va_copy(counted, rest);
    std::size_t count = 1;
    for (const char* argument = first; argument; argument = va_arg(counted, const char*)) ++count;
    va_end(counted);
    auto** argv = static_cast<char**>(alloca(count * sizeof(char*)));
    argv[0] = const_cast<char*>(first);
    for (std::size_t i = 1; i < count; ++i) argv[i] = va_arg(rest, char*);
    return run(argv);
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

SOFTHCA_FORWARD_AFTER(execve, (const char* path, char* const* argv, char* const* envp),
                      (path, argv, envp), check_unless_null(fabric::check_program_at, path))
SOFTHCA_FORWARD_AFTER(execv, (const char* path, char* const* argv), (path, argv),
                      check_unless_null(fabric::check_program_at, path))
SOFTHCA_FORWARD_AFTER(execvpe, (const char* name, char* const* argv, char* const* envp),
                      (name, argv, envp), check_unless_null(fabric::check_program_named, name))
SOFTHCA_FORWARD_AFTER(execvp, (const char* name, char* const* argv), (name, argv),
                      check_unless_null(fabric::check_program_named, name))

int execl(const char* path, const char* first, ...) noexcept {
    std::va_list rest;
    va_start(rest, first);
    const int result = with_argv(first, rest, [&](char** argv) { return execv(path, argv); });
    va_end(rest);
    return result;
}

int execlp(const char* name, const char* first, ...) noexcept {
    std::va_list rest;
    va_start(rest, first);
    const int result = with_argv(first, rest, [&](char** argv) { return execvp(name, argv); });
    va_end(rest);
    return result;
}

int execle(const char* path, const char* first, ...) noexcept {
    std::va_list rest;
    va_start(rest, first);
    const int result = with_argv(
        first, rest, [&](char** argv) { return execve(path, argv, va_arg(rest, char**)); });
    va_end(rest);
    return result;
}

int posix_spawn(pid_t* child, const char* path, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, char* const* argv, char* const* envp) {
    check_unless_null(fabric::check_program_at, path);
    return next_spawn<"posix_spawn">()(child, path, actions, attributes, argv, envp);
}

int posix_spawnp(pid_t* child, const char* name, const posix_spawn_file_actions_t* actions,
                 const posix_spawnattr_t* attributes, char* const* argv, char* const* envp) {
    check_unless_null(fabric::check_program_named, name);
    return next_spawn<"posix_spawnp">()(child, name, actions, attributes, argv, envp);
}

}  // extern "C"
}  // namespace softhca::shim
