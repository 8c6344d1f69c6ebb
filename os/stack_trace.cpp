#include "os/stack_trace.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <filesystem>

#include "os/stack_frame.hpp"
#include "os/text.hpp"

namespace softhca::os {
namespace {

const void* base_of_module(const void* address) {
    Dl_info module{};
    dladdr(address, &module);
    return module.dli_fbase;
}

}  // namespace

std::string describe_stack(std::span<void* const> return_addresses) {
    std::string lines;
    for (int depth = 0; const void* address : return_addresses) {
        for (const StackFrame& frame : StackFrame::symbolize(address)) {
            lines += text("    #", depth++, ' ', frame, '\n');
            if (frame.function == "main") return lines;  // the rest is libc's start-up code
        }
    }
    return lines;
}

StackTrace::StackTrace() : size_(backtrace(frames_.data(), static_cast<int>(frames_.size()))) {}

std::span<void* const> StackTrace::callers() const {
    static constexpr std::string_view anchor = "an address in this module";
    const void* own = base_of_module(anchor.data());
    const auto is_own = [&](const void* frame) { return base_of_module(frame) == own; };
    // A sanitizer's frames may come before ours.
    const auto end = frames_.begin() + size_;
    return {std::find_if_not(std::find_if(frames_.begin(), end, is_own), end, is_own), end};
}

bool StackTrace::passes_through(std::string_view module) const {
    return std::ranges::any_of(callers(), [&](const void* frame) {
        const std::filesystem::path file = StackFrame::locate(frame).module;
        return file.filename().string().starts_with(module);
    });
}

}  // namespace softhca::os
