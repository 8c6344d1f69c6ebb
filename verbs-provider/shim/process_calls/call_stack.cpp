#include "verbs-provider/shim/process_calls/call_stack.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "verbs-provider/shim/support/next.hpp"
#include "verbs-provider/shim/support/path.hpp"

namespace softhca::shim {
namespace {

// These are copied at the start, since a server that sets its title overwrites the originals.
constinit std::optional<Path<PATH_MAX>> test_log_path;
constinit std::array<char, PATH_MAX> program_path{};
constinit decltype(fabric::LoggedStack::program) program_name{};

constinit decltype(&backtrace) libc_backtrace = nullptr;

/// Walks the loader's list without its lock, which the thread that has crashed may be waiting for.
/// A module's code lies between its base and its dynamic section.
const link_map* module_at(std::uintptr_t address) {
    const link_map* nearest = nullptr;
    for (const link_map* module = _r_debug.r_map; module != nullptr; module = module->l_next) {
        if (module->l_addr <= address && address < reinterpret_cast<std::uintptr_t>(module->l_ld) &&
            (nearest == nullptr || module->l_addr > nearest->l_addr))
            nearest = module;
    }
    return nearest;
}

const char* path_of(const link_map* module) {
    if (module == nullptr) return "?";
    return *module->l_name != '\0' ? module->l_name : program_path.data();
}

long open_test_log() {
    const auto open_log = [] {
        return SOFTHCA_NEXT(syscall)(SYS_openat, AT_FDCWD, test_log_path->c_str(),
                                     O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    };
    const long file = open_log();
    if (file >= 0 || errno != EMFILE) return file;
    SOFTHCA_NEXT(syscall)(SYS_close, STDIN_FILENO);  // the process is about to end
    return open_log();
}

}  // namespace

void* find_in_libc(const char* name) {
    return dlsym(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), name);
}

std::uintptr_t interrupted_instruction([[maybe_unused]] const void* context) {
#if defined(__x86_64__)
    return static_cast<const ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
#elif defined(__aarch64__)
    return static_cast<const ucontext_t*>(context)->uc_mcontext.pc;
#else
    return 0;  // stacks then begin with the frames of the handler
#endif
}

bool CallStack::prepare() {
    if (test_log_path) return true;
    const char* path = std::getenv("SOFTHCA_TEST_LOG");
    if (path == nullptr || *path == '\0') return false;
    test_log_path.emplace() += path;
    std::strncpy(program_name.data(), program_invocation_short_name, program_name.size() - 1);
    if (readlink("/proc/self/exe", program_path.data(), program_path.size() - 1) < 0)
        program_path = {'?'};
    libc_backtrace = reinterpret_cast<decltype(&backtrace)>(find_in_libc("backtrace"));
    CallStack().capture();  // the first one loads the unwinder
    return true;
}

void CallStack::capture() {
    *this = {};
    libc_backtrace(reinterpret_cast<void**>(addresses_.data()),
                   static_cast<int>(addresses_.size()));
}

std::span<const std::uintptr_t> CallStack::frames() const {
    return {addresses_.begin() + first_, std::ranges::find(addresses_, 0)};
}

bool CallStack::passes_through(std::uintptr_t first, std::uintptr_t last) const {
    return std::ranges::any_of(
        frames(), [&](std::uintptr_t address) { return first <= address && address <= last; });
}

void CallStack::start_at(std::uintptr_t instruction) {
    if (!passes_through(instruction, instruction)) return;
    first_ = std::ranges::find(addresses_, instruction) - addresses_.begin();
    ++addresses_[first_];  // so that it is like the others, which lie after their instruction
}

void CallStack::log(fabric::TestLog::Kind kind, fabric::LoggedStack entry) const {
    entry.program = program_name;
    entry.process = getpid();
    entry.thread = gettid();
    fabric::TestLog::EntryHead head{kind, sizeof entry};
    std::array<iovec, 2 + entry.offsets.size()> parts{iovec{&head, sizeof head},
                                                      iovec{&entry, sizeof entry}};
    for (const std::uintptr_t address : frames()) {
        if (entry.depth == entry.offsets.size()) break;
        const link_map* module = module_at(address - 1);
        const char* path = path_of(module);
        entry.offsets[entry.depth] = address - 1 - (module != nullptr ? module->l_addr : 0);
        parts[2 + entry.depth] = {const_cast<char*>(path), std::strlen(path) + 1};
        head.size += static_cast<std::uint32_t>(parts[2 + entry.depth++].iov_len);
    }
    const long file = open_test_log();
    if (file < 0) return;
    SOFTHCA_NEXT(syscall)(SYS_writev, file, parts.data(), 2 + entry.depth);
    SOFTHCA_NEXT(syscall)(SYS_close, file);
}

}  // namespace softhca::shim
