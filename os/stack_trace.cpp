#include "os/stack_trace.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "os/text.hpp"

namespace softhca::os {
namespace {

struct CallSite {
    /// Steps back into the call, since a return address may belong to the next line or function.
    explicit CallSite(const void* return_address)
        : address(static_cast<const char*>(return_address) - 1) {
        dladdr1(address, &symbol, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
    }

    std::filesystem::path file() const {
        if (module == nullptr) return "?";
        if (*module->l_name != '\0') return module->l_name;
        // Valgrind emulates only the first link, but that one vanishes when the main thread ends.
        for (const char* link : {"/proc/self/exe", "/proc/thread-self/exe"}) {
            std::error_code error;
            std::filesystem::path program = std::filesystem::read_symlink(link, error);
            if (!error) return program;
        }
        return program_invocation_name;
    }
    Hex offset() const {
        return {reinterpret_cast<std::uintptr_t>(address) - (module ? module->l_addr : 0)};
    }
    std::string function() const {
        if (symbol.dli_sname == nullptr) return "";
        const std::unique_ptr<char, void (*)(void*)> plain(
            abi::__cxa_demangle(symbol.dli_sname, nullptr, nullptr, nullptr), std::free);
        return text(" in ", plain ? plain.get() : symbol.dli_sname);
    }

    const char* address;
    Dl_info symbol{};
    link_map* module = nullptr;
};

}  // namespace

StackTrace::StackTrace() : size_(backtrace(frames_.data(), static_cast<int>(frames_.size()))) {}

std::span<void* const> StackTrace::callers() const {
    static constexpr std::string_view anchor = "an address in this module";
    const link_map* own = CallSite(anchor.data() + 1).module;
    const auto is_own = [&](const void* frame) { return CallSite(frame).module == own; };
    // A sanitizer's frames may come before ours.
    const auto end = frames_.begin() + size_;
    return {std::find_if_not(std::find_if(frames_.begin(), end, is_own), end, is_own), end};
}

bool StackTrace::passes_through(std::string_view module) const {
    return std::ranges::any_of(callers(), [&](const void* frame) {
        return CallSite(frame).file().filename().string().starts_with(module);
    });
}

std::string StackTrace::describe() const {
    std::string lines;
    for (int depth = 0; const void* frame : callers()) {
        const CallSite site(frame);
        lines += text("    #", depth++, ' ', site.file().string(), '+', site.offset(),
                      site.function(), '\n');
    }
    return lines;
}

}  // namespace softhca::os
