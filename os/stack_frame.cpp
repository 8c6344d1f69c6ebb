#include "os/stack_frame.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <span>

#ifdef SOFTHCA_BACKTRACE_HEADER
#include SOFTHCA_BACKTRACE_HEADER
#endif

#include "os/text.hpp"

namespace softhca::os {
namespace {

/// Steps back into the call, since a return address may belong to the next line or function.
const char* call_before(const void* return_address) {
    return static_cast<const char*>(return_address) - 1;
}

/// Valgrind emulates only the first link, but that one vanishes when the main thread ends.
const char* link_to_program() {
    std::error_code error;
    return std::filesystem::exists("/proc/self/exe", error) ? "/proc/self/exe"
                                                            : "/proc/thread-self/exe";
}

std::string path_of_module(const link_map& module) {
    if (*module.l_name != '\0') return module.l_name;
    std::error_code error;
    const std::filesystem::path program = std::filesystem::read_symlink(link_to_program(), error);
    return error ? program_invocation_name : program.string();
}

std::string demangled(const char* name) {
    if (name == nullptr) return "";
    // A C function such as `f` would be read as the name of a type.
    if (!std::string_view(name).starts_with("_Z")) return name;
    const std::unique_ptr<char, void (*)(void*)> plain(
        abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
    return plain ? plain.get() : name;
}

std::string exported_name(const void* address) {
    Dl_info symbol{};
    dladdr(address, &symbol);
    return demangled(symbol.dli_sname);
}

#ifdef SOFTHCA_BACKTRACE_HEADER

/// What cannot be read is left out of the frame.
void ignore_backtrace_error(void* /*data*/, const char* /*message*/, int /*number*/) {}

/// libbacktrace reads the modules once, and cannot free its state. So a new state is made only if a
/// module has been loaded since the last one was. There is no lock, as a signal handler may call.
backtrace_state* debug_information() {
    static constinit std::atomic<backtrace_state*> state = nullptr;
    static constinit std::atomic<unsigned long long> loads_known = 0;
    unsigned long long loads = 0;
    dl_iterate_phdr(
        [](dl_phdr_info* module, std::size_t, void* count) {
            *static_cast<unsigned long long*>(count) = module->dlpi_adds;
            return 1;
        },
        &loads);
    if (loads_known != loads) {
        state = backtrace_create_state(link_to_program(), 1, ignore_backtrace_error, nullptr);
        loads_known = loads;
    }
    return state;
}

/// libbacktrace takes the file for this process's program, so one that can be loaded anywhere seems
/// to lie where that does. It would read the program itself in place of a file that has gone.
std::pair<backtrace_state*, std::uintptr_t> debug_information_and_base(const std::string& module) {
    ElfW(Ehdr) header{};
    if (!std::ifstream(module).read(reinterpret_cast<char*>(&header), sizeof header)) return {};
    static std::map<std::string, backtrace_state*> states;
    auto& [path, state] = *states.try_emplace(module).first;
    if (state == nullptr)
        state = backtrace_create_state(path.c_str(), 0, ignore_backtrace_error, nullptr);
    return {state, header.e_type == ET_DYN ? _r_debug.r_map->l_addr : 0};
}

/// The frames have no module yet. The names are copied only after libbacktrace has returned, so
/// that no exception passes through it.
std::vector<StackFrame> read_frames(backtrace_state* state, std::uintptr_t address) {
    struct Found {
        struct Line {
            const char* function;
            const char* file;
            int number;
        };
        std::array<Line, 32> lines{};
        std::size_t count = 0;
        const char* symbol = nullptr;
    } found;
    if (state == nullptr) return {};
    backtrace_pcinfo(
        state, address,
        [](void* data, std::uintptr_t, const char* file, int line, const char* function) {
            auto& so_far = *static_cast<Found*>(data);
            so_far.lines[so_far.count++] = {function, file, line};
            return so_far.count == so_far.lines.size() ? 1 : 0;
        },
        ignore_backtrace_error, &found);
    backtrace_syminfo(
        state, address,
        [](void* data, std::uintptr_t, const char* name, std::uintptr_t, std::uintptr_t) {
            static_cast<Found*>(data)->symbol = name;
        },
        ignore_backtrace_error, &found);

    std::vector<StackFrame> frames;
    for (const auto& [function, file, line] : std::span(found.lines).first(found.count)) {
        frames.push_back({.function = demangled(function),
                          .file = file != nullptr && line != 0 ? file : "",
                          .line = line});
    }
    if (frames.empty()) frames.emplace_back();
    if (frames.back().function.empty()) frames.back().function = demangled(found.symbol);
    return frames;
}

std::vector<StackFrame> read_frames(const void* call) {
    return read_frames(debug_information(), reinterpret_cast<std::uintptr_t>(call));
}

std::vector<StackFrame> read_frames(const std::string& module, std::uintptr_t offset) {
    const auto [state, base] = debug_information_and_base(module);
    return read_frames(state, base + offset);
}

#else

std::vector<StackFrame> read_frames(const std::string& /*module*/, std::uintptr_t /*offset*/) {
    return {};
}

std::vector<StackFrame> read_frames(const void* /*call*/) {
    return {};
}

#endif

}  // namespace

StackFrame StackFrame::locate(const void* return_address) {
    const char* call = call_before(return_address);
    const auto address = reinterpret_cast<std::uintptr_t>(call);
    Dl_info symbol{};
    link_map* found = nullptr;
    dladdr1(call, &symbol, reinterpret_cast<void**>(&found), RTLD_DL_LINKMAP);
    if (found == nullptr) return {"?", address};
    return {path_of_module(*found), address - found->l_addr};
}

std::vector<StackFrame> StackFrame::symbolize(const void* return_address) {
    const StackFrame place = locate(return_address);
    std::vector<StackFrame> frames = read_frames(call_before(return_address));
    if (frames.empty()) frames.emplace_back();
    if (frames.back().function.empty())
        frames.back().function = exported_name(call_before(return_address));
    for (StackFrame& frame : frames) {
        frame.module = place.module;
        frame.offset = place.offset;
    }
    return frames;
}

std::vector<StackFrame> StackFrame::symbolize(const std::string& module, std::uintptr_t offset) {
    std::vector<StackFrame> frames = read_frames(module, offset);
    if (frames.empty()) frames.emplace_back();
    for (StackFrame& frame : frames) {
        frame.module = module;
        frame.offset = offset;
    }
    return frames;
}

std::ostream& operator<<(std::ostream& out, const StackFrame& frame) {
    if (!frame.function.empty()) out << frame.function << ' ';
    if (frame.file.empty()) return out << '(' << frame.module << '+' << Hex{frame.offset} << ')';
    out << frame.file << ':' << frame.line;
    return frame.file.starts_with('/') ? out : out << " (" << frame.module << ')';
}

}  // namespace softhca::os
